//! One backend of one service, from when it joins until its last flow has gone.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use ipnet::IpNet;
use lb_common::{counters::CounterId, tracking::Entry};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    checks::{
        health::Health,
        itinerary::{Routed, Stop, Via, itinerary},
    },
    cluster::Ruling,
    config::{BackendConfig, Endpoint, Forward, Hash, Protocol, Scheduler, ServiceConfig},
    network::{NextHop, NoPath},
    table::Portion,
    time::{Hz, Moment, Now},
};

/// How a service reaches and checks its backends.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub forward: Forward,
    pub itinerary: Vec<Stop>,
    pub sources: Vec<IpNet>,
    pub hash: Hash,
    pub quic_id_length: Option<u8>,
    pub is_failover: bool,
}

impl Setup {
    pub(super) fn of(config: &ServiceConfig) -> Self {
        Self {
            forward: config.forward,
            itinerary: itinerary(config),
            sources: config.sources.clone(),
            hash: config.hash,
            quic_id_length: config.quic_id_length,
            is_failover: config.scheduler == Scheduler::Failover,
        }
    }

    pub(super) fn checks_for(&self, member: &Member) -> Vec<Routed<'_>> {
        let (forward, source) = (self.forward, self.tunnel_source(member));
        let via = |service| Via { service, forward, source };
        let stops = self.itinerary.iter();
        stops.map(|stop| (stop.at.map(via), stop.check.for_port(member.port))).collect()
    }

    /// The one of the `source` entries that a tunnel to `member` starts from.
    pub(crate) fn tunnel_source(&self, member: &Member) -> Option<IpNet> {
        let mut sources = self.forward.tunnel().map(|_| self.sources_for(member.address))?;
        let nth = xxh3_64(member.name.as_bytes()).checked_rem(sources.clone().count() as u64)?;
        sources.nth(nth as usize).copied()
    }

    /// The `source` entries of `backend`'s family.
    pub(crate) fn sources_for(&self, backend: IpAddr) -> impl Iterator<Item = &IpNet> + Clone {
        self.sources.iter().filter(move |source| source.addr().is_ipv4() == backend.is_ipv4())
    }

    pub(super) fn can_send(&self, backend: IpAddr, hop: NextHop) -> Result<NextHop, NoPath> {
        let has_source = hop.source.is_some() || self.sources_for(backend).next().is_some();
        if has_source || matches!(self.forward, Forward::L2 | Forward::Dnat) {
            Ok(hop)
        } else {
            Err(NoPath::NoSource)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: Arc<str>,
    pub address: IpAddr,
    pub port: Option<u16>,
    pub weight: u16,
    /// The host name that it was found by.
    pub host: Option<Arc<str>>,
    /// Its server ID in QUIC's connection IDs.
    pub(crate) id: Option<u128>,
    /// While it is leaving and has an ID: its packets so far, and when that count last rose.
    heard: Option<(u64, Moment)>,
    counter: u32,
    /// What its checks say. `None` before their first results.
    pub(crate) checked: Option<Health>,
    /// What its cluster says, which counts in place of its own checks and next hop.
    #[serde(skip)]
    pub(crate) ruling: Option<Ruling>,
    #[serde(skip, default = "unresolved")]
    pub(crate) next_hop: Result<NextHop, NoPath>,
    /// Since when it has been drained or removed.
    pub(crate) leaving: Option<Moment>,
    /// Set once it is no longer in the file, to the way that it is known to work: the same
    /// edit may have changed that for its successors.
    pub(crate) removed: Option<Arc<Setup>>,
    pub portion: Portion,
    /// Since when it has been healthy and in rotation, or 0 once any slow start is over.
    fit: Option<Moment>,
    /// Since when it has been both down and given no new flows.
    failing: Option<Moment>,
    /// For TCP and for UDP.
    cuts: [Cut; 2],
    /// Whether it is known to have no flows.
    pub(crate) empty: bool,
    /// It is removed, but a peer may hand over connections that are on it.
    #[serde(skip)]
    pub(super) is_used_by_peer: bool,
    pub condition: Condition,
    pub since: SystemTime,
}

fn fault(no_path: Option<&NoPath>, health: Option<&Health>) -> Option<String> {
    match (no_path, health) {
        (Some(why), _) => Some(why.to_string()),
        (None, Some(Health::Down(reason))) => Some(reason.to_string()),
        (None, None) => Some("its first check has not finished".to_owned()),
        (None, Some(Health::Loaded(Portion::NONE))) => {
            Some("it says so in reply to its check".to_owned())
        }
        (None, Some(Health::Up | Health::Loaded(_))) => None,
    }
}

fn unresolved() -> Result<NextHop, NoPath> {
    Err(NoPath::Pending)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Cut {
    generation: u8,
    in_force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Up,
    Down,
    Draining,
    Drained,
}

impl Condition {
    pub const ALL: [Self; 4] = [Self::Up, Self::Down, Self::Draining, Self::Drained];

    pub fn name(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Down => "down",
            Self::Draining => "draining",
            Self::Drained => "drained",
        }
    }
}

impl Member {
    pub(super) fn new(backend: &BackendConfig, counter: u32, now: Now) -> Self {
        Self {
            name: backend.name.as_str().into(),
            address: backend.address,
            port: backend.port,
            weight: backend.weight,
            host: None,
            id: backend.id,
            heard: None,
            counter,
            checked: None,
            ruling: None,
            next_hop: unresolved(),
            leaving: None,
            removed: None,
            portion: Portion::NONE,
            fit: None,
            failing: None,
            cuts: Default::default(),
            empty: true,
            is_used_by_peer: false,
            condition: Condition::Down,
            since: now.wall,
        }
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address, port: self.port }
    }

    pub fn counter(&self) -> CounterId {
        CounterId(self.counter)
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.health().is_some_and(Health::is_up) && (self.ruling.is_some() || self.next_hop.is_ok())
    }

    pub(super) fn is_reachable(&self) -> bool {
        self.ruling.as_ref().map_or(self.next_hop.is_ok(), |ruling| ruling.is_reachable)
    }

    fn health(&self) -> Option<&Health> {
        self.ruling.as_ref().map(|ruling| &ruling.health).or(self.checked.as_ref())
    }

    /// How much of its share its checks' replies ask for.
    pub(super) fn reported(&self) -> Portion {
        self.health().map_or(Portion::NONE, Health::portion)
    }

    /// Why it is not healthy, or takes no new flows by its own wish.
    pub fn fault(&self) -> Option<String> {
        fault(self.next_hop.as_ref().err().filter(|_| self.ruling.is_none()), self.health())
    }

    /// What this balancer alone finds wrong with it.
    pub fn suspicion(&self) -> Option<String> {
        fault(self.next_hop.as_ref().err(), self.checked.as_ref())
            .filter(|_| self.fault().is_none())
    }

    pub fn is_removed(&self) -> bool {
        self.removed.is_some()
    }

    pub fn takes_new(&self) -> bool {
        self.portion.is_any()
    }

    /// How far its slow start has got, and when that next changes.
    pub(super) fn grow(
        &mut self,
        in_rotation: bool,
        slow_start: Option<Duration>,
        now: Now,
    ) -> (Portion, Moment) {
        const LONG_AGO: Moment = Moment(0);
        let since = self.fit.unwrap_or(now.moment);
        let (ticks, steps) =
            (slow_start.map_or(0, |time| now.hz.ticks(time)), u64::from(Portion::WHOLE.0) - 1);
        let elapsed = now.moment.0.saturating_sub(since.0);
        let is_growing = since != LONG_AGO && elapsed < ticks;
        self.fit =
            (in_rotation && self.is_healthy()).then_some(if is_growing { since } else { LONG_AGO });
        if !is_growing || self.fit.is_none() {
            return (Portion::WHOLE, Moment::NEVER);
        }
        let step = 1 + elapsed * steps / ticks;
        (Portion(step as u8), Moment(since.0 + (step * ticks).div_ceil(steps)))
    }

    pub(crate) fn generation(&self, protocol: Protocol) -> u8 {
        self.cuts[protocol as usize].generation
    }

    pub fn is_cut(&self, protocol: Protocol) -> bool {
        self.cuts[protocol as usize].in_force
    }

    /// Follows up on whether it is given new flows, and returns when it will next be cut.
    pub(super) fn advance(
        &mut self,
        portion: Portion,
        has_takers: bool,
        config: &ServiceConfig,
        now: Now,
    ) -> Moment {
        (self.portion, self.fit) = (portion, self.fit.filter(|_| !self.is_removed()));
        let takes_new = self.takes_new();
        self.empty &= !takes_new;
        let failing = !takes_new && !self.is_healthy();
        self.failing = failing.then(|| self.failing.unwrap_or(now.moment));

        // A primary that is only drained keeps its connections until it has a successor.
        let is_ousted = config.scheduler == Scheduler::Failover
            && !takes_new
            && (has_takers || failing || self.is_removed() || self.is_cut(Protocol::Tcp));

        let mut due = Moment::NEVER;
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            let deadline = self.cut_deadline(protocol, config, now.hz);
            let cut = &mut self.cuts[protocol as usize];
            let was_cut = std::mem::replace(&mut cut.in_force, is_ousted || deadline <= now.moment);
            if !cut.in_force {
                due = due.min(deadline);
            } else if !was_cut {
                cut.generation = (cut.generation + 1) % Entry::GENERATIONS;
            }
        }
        self.update_condition(now);
        due
    }

    /// Whether it is leaving and may still have connections that go by its ID. No table has
    /// those, so only its count of `packets` can tell.
    pub(super) fn is_heard_from(&mut self, packets: u64, config: &ServiceConfig, now: Now) -> bool {
        /// QUIC's customary idle timeout, for a service that forgets datagrams sooner.
        const LEAST_SILENCE: Duration = Duration::from_secs(30);
        let may_have_any = self.id.is_some()
            && self.leaving.is_some()
            && !self.empty
            && !self.is_cut(Protocol::Tcp);
        let unchanged = self.heard.filter(|(before, _)| *before == packets);
        self.heard = may_have_any.then(|| unchanged.unwrap_or((packets, now.moment)));
        let silence = config.idle_timeout.udp.max(LEAST_SILENCE);
        self.heard.is_some_and(|(_, since)| now.moment <= now.hz.after(since, silence))
    }

    /// No check ran while there was no controller, so it may have recovered long ago.
    pub(super) fn restart_grace(&mut self, now: Now) {
        if !self.is_cut(Protocol::Tcp) {
            self.failing = self.failing.map(|_| now.moment);
        }
    }

    fn cut_deadline(&self, protocol: Protocol, config: &ServiceConfig, hz: Hz) -> Moment {
        // A connection may outlive a short failure, but a datagram is better sent elsewhere.
        let grace = if protocol == Protocol::Tcp { config.down_grace } else { Duration::ZERO };
        let failed = self.failing.map(|since| hz.after(since, grace));
        let drained = self.leaving.map(|since| hz.after(since, config.drain_timeout));
        failed.into_iter().chain(drained).min().unwrap_or(Moment::NEVER)
    }

    pub(super) fn update_condition(&mut self, now: Now) {
        let condition = match self.leaving {
            Some(_) if self.empty => Condition::Drained,
            Some(_) => Condition::Draining,
            None if self.is_healthy() && self.reported().is_any() => Condition::Up,
            None if self.is_healthy() => Condition::Draining,
            None => Condition::Down,
        };
        if std::mem::replace(&mut self.condition, condition) != condition {
            self.since = now.wall;
        }
    }
}

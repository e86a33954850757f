//! What all the peers' reports come to, for the state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lb_common::image::Number;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    local::{LocalLane, LocalService, Naming},
    remote::Remote,
    wire::{BackendReport, Coverage, LaneKind, LaneReport},
};
use crate::{
    config::{Endpoint, Protocol, can_be_backend},
    flows::Sweep,
    network::NoPath,
    state::{
        Accord, Member, PeerNews,
        peer_news::{Guest, Guests, Keepers, Past},
    },
    table::Owners,
    time::Now,
};

/// What has happened since the last news.
#[derive(Default)]
pub(super) struct Changes {
    /// Its slots have no past of their own, and it is still waiting for its peers'.
    pub is_newcomer: bool,
    /// By their names here.
    pub services: BTreeSet<Arc<str>>,
    pub held: FxHashMap<u32, BTreeSet<u32>>,
    pub named: FxHashMap<u32, BTreeSet<Number>>,
    pub busy: BusyBackends,
}

/// By service, for backends that are leaving: how often a peer has said that it forwards to them.
pub type BusyBackends = BTreeMap<Arc<str>, BTreeMap<Endpoint, u64>>;

impl Changes {
    pub fn touch(&mut self, remote: &Remote) {
        self.services.extend(remote.local.as_ref().map(|local| local.report.name.clone()));
    }

    pub fn hold(&mut self, lane: u32, slot: u32) {
        self.held.entry(lane).or_default().insert(slot);
    }

    pub fn name(&mut self, service: &LocalService, Naming { lane, number, .. }: Naming) {
        if service.service.state.member(number).is_some_and(|member| !member.takes_new()) {
            self.named.entry(lane).or_default().insert(number);
        }
    }

    pub fn note_busy(&mut self, service: &LocalService, backend: Endpoint) {
        if service.member(&backend).is_some_and(|member| member.leaving.is_some()) {
            *self
                .busy
                .entry(service.report.name.clone())
                .or_default()
                .entry(backend)
                .or_default() += 1;
        }
    }
}

impl PeerNews {
    /// Call for a sweep that is under way when the news comes into force.
    pub fn warn(&self, sweep: &mut Sweep) {
        for (lane, slots) in &self.held {
            slots.iter().for_each(|slot| sweep.expect_entry(*lane, *slot));
        }
        for (lane, numbers) in &self.named {
            numbers.iter().for_each(|number| sweep.expect_flow(*lane, *number));
        }
    }

    /// `remotes` are the service's counterparts at all peers that have one.
    pub(super) fn add(&mut self, service: &LocalService, remotes: &[&Remote], now: Now) {
        let mut guests = Guests::new();
        for remote in remotes {
            for backend in used(remote)
                .filter(|it| service.member(&it.endpoint).is_none_or(Member::is_removed))
            {
                let leaving = backend.leaving.map(|since| remote.clock.moment(since, now));
                let name = backend.name.replace(char::is_control, "").into();
                let guest = guests.entry(backend.endpoint).or_insert(Guest { name, leaving });
                guest.leaving = guest.leaving.zip(leaving).map(|(one, other)| one.max(other));
            }
        }
        self.guests.insert(service.report.name.clone(), guests);
        self.accords.extend(tracked(service).map(|lane| (lane.id, accord(service, lane, remotes))));
    }

    pub(super) fn inherit(&mut self, service: &LocalService, elder: &Remote, now: Now) {
        for lane in tracked(service) {
            let known = elder.lane(lane.kind).filter(|(theirs, view)| {
                theirs.shape == lane.shape && view.unknown_since.is_none()
            });
            let Some((theirs, keepers)) =
                known.and_then(|(it, view)| Some((it, view.keepers()?.clone())))
            else {
                continue;
            };
            let clocks = theirs.moves.iter().flat_map(|(since, slots)| {
                let since = elder.clock.moment(*since, now);
                slots.iter().map(move |slot| (*slot, since))
            });
            self.pasts.insert(
                lane.id,
                Past {
                    keepers,
                    clocks: clocks.collect(),
                    is_complete: theirs.coverage == Coverage::All,
                },
            );
        }
    }
}

fn tracked(service: &LocalService) -> impl Iterator<Item = &LocalLane> {
    service.lanes.iter().filter(|lane| matches!(lane.kind, LaneKind::Tracked(_)))
}

/// The backends that the peer may have connections on.
fn used(remote: &Remote) -> impl Iterator<Item = &BackendReport> {
    remote.report.backends.iter().flatten().filter(|backend| {
        backend.may_have_flows(LaneKind::Tracked(Protocol::Tcp))
            && can_be_backend(backend.endpoint.address)
            && (backend.endpoint.port.is_none() || remote.report.is_nat)
    })
}

/// Whether one of the peer's backends cannot be sent to yet, but will be.
pub(super) fn awaits_backend(remote: &Remote) -> bool {
    let is_pending = |member: &Member| member.next_hop == Err(NoPath::Pending);
    let awaits = |own: &Arc<LocalService>| {
        used(remote).any(|it| own.member(&it.endpoint).is_none_or(is_pending))
    };
    remote.local.as_ref().is_some_and(awaits)
}

fn accord(service: &LocalService, lane: &LocalLane, remotes: &[&Remote]) -> Accord {
    let views = || remotes.iter().filter_map(|remote| remote.lane(lane.kind));
    let own = &lane.keepers;
    if views().next().is_none() {
        return Accord::Alone;
    }
    // A lane that records all flows may take any datagram without an entry for a new flow's.
    let is_udp = lane.kind == LaneKind::Tracked(Protocol::Udp);
    let needs_all =
        |it: &LaneReport| it.shape != lane.shape || (is_udp && it.coverage != Coverage::OnChange);
    if views().any(|(theirs, _)| needs_all(theirs)) {
        return Accord::With(vec![Accord::NONE; own.slots.len()].into());
    }
    let mut seen = FxHashSet::default();
    let distinct =
        views().filter_map(|(_, view)| view.keepers()).filter(|it| seen.insert(it.digest));
    let in_own_numbers = |keepers: &Arc<Keepers>| -> Owners {
        if keepers.digest == own.digest {
            return own.slots.clone();
        }
        let number = |endpoint: &Option<Endpoint>| match endpoint {
            Some(endpoint) => service.numbers.get(endpoint).copied().unwrap_or(Accord::NONE),
            None => Number::NONE,
        };
        let numbers: Vec<_> = keepers.backends.iter().map(number).collect();
        let at = |slot| numbers.get(keepers.slots.get(slot)?.index()).copied();
        (0..own.slots.len()).map(|slot| at(slot).unwrap_or(Accord::NONE)).collect()
    };
    let in_common = |one: Owners, other: Owners| {
        one.iter().zip(other.iter()).map(|(a, b)| if a == b { a } else { Accord::NONE }).collect()
    };
    let mut agreed =
        distinct.map(in_own_numbers).reduce(in_common).unwrap_or_else(|| own.slots.clone());
    let mut moving = remotes.iter().flat_map(|remote| remote.moving_slots(lane.kind)).peekable();
    if moving.peek().is_some() {
        let mut settled = agreed.to_vec();
        for slot in moving.filter(|slot| (*slot as usize) < own.slots.len()) {
            settled[slot as usize] = Accord::NONE;
        }
        agreed = settled.into();
    }
    Accord::With(agreed)
}

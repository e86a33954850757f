//! All that is known of one peer, and what it must be asked for.

mod entries;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc, time::Duration};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    PeerState, PeerStatus, Store,
    clock::PeerClock,
    local::Local,
    news::Changes,
    outbox::PULSE,
    remote::Remote,
    wire::{LaneKind, LaneReport, Message, Report, Request, ServiceReport},
};
use crate::{
    config::Endpoint,
    time::{Moment, Now},
};

/// A table that differs is asked for only after this long, as the same change is mostly due here.
const PATIENCE: Duration = Duration::from_millis(200);
/// How long a peer's slots are remembered without a connection. Its controller may be restarting
/// while it forwards.
const MEMORY: Duration = Duration::from_secs(15);

pub(super) struct Inbox {
    pub state: PeerState,
    reason: Option<String>,
    /// When the last connection ended.
    lost: Moment,
    pub is_newcomer: bool,
    clock: PeerClock,
    pub services: BTreeMap<Arc<str>, Remote>,
    /// By the peer's lane id: its service, and its place in that.
    lanes: FxHashMap<u32, (Arc<str>, usize)>,
    copy: Copying,
    /// The peer's lanes and backends whose entries had no place here when they came, or lost it.
    missed: FxHashSet<(u32, Endpoint)>,
    /// Whether some table may have to be asked for.
    has_unknowns: bool,
    pulse_due: Moment,
    received: u64,
    unstored: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Copying {
    Wanted,
    UnderWay,
    Done,
}

impl Inbox {
    pub fn new() -> Self {
        Self {
            state: PeerState::Connecting,
            reason: None,
            lost: Moment::NEVER,
            is_newcomer: true,
            clock: PeerClock::default(),
            services: BTreeMap::new(),
            lanes: FxHashMap::default(),
            copy: Copying::Wanted,
            missed: FxHashSet::default(),
            has_unknowns: false,
            pulse_due: Moment(0),
            received: 0,
            unstored: 0,
        }
    }

    pub fn connect(&mut self) {
        let Self { received, unstored, .. } = *self;
        let mut services = std::mem::take(&mut self.services);
        services.values_mut().for_each(|remote| remote.is_stale = true);
        *self = Self { state: PeerState::Copying, services, received, unstored, ..Self::new() };
    }

    pub fn disconnect(&mut self, state: PeerState, reason: String, now: Now) -> bool {
        if self.state.is_connected() {
            self.lost = now.moment;
        }
        self.reason = Some(reason);
        std::mem::replace(&mut self.state, state) != state
    }

    pub fn forget_if_gone(&mut self, changes: &mut Changes, now: Now) {
        if !self.state.is_connected()
            && self.lost != Moment::NEVER
            && now.hz.after(self.lost, MEMORY) <= now.moment
        {
            self.forget(changes, |_| true);
        }
    }

    pub fn forget(&mut self, changes: &mut Changes, which: impl Fn(&Remote) -> bool) {
        self.services
            .extract_if(.., |_, remote| which(remote))
            .for_each(|(_, it)| changes.touch(&it));
    }

    /// Whether all that the peer has told can be used here, as far as it ever will.
    pub fn has_caught_up(&self) -> bool {
        self.copy == Copying::Done
            && self.services.values().all(|remote| remote.unknown().next().is_none())
    }

    pub fn status(&self, address: SocketAddr) -> PeerStatus {
        let Self { state, received, unstored, .. } = *self;
        PeerStatus { address, state, reason: self.reason.clone(), received, unstored }
    }

    /// `lost` has, by local service, the backends whose entries have gone.
    pub fn follow(&mut self, local: &Local, lost: &FxHashMap<Arc<str>, Vec<(LaneKind, Endpoint)>>) {
        for remote in self.services.values_mut() {
            let counterpart = local.counterpart(&remote.report);
            if counterpart.map(Arc::as_ptr) == remote.local.as_ref().map(Arc::as_ptr) {
                continue;
            }
            let lost = remote.local.as_ref().and_then(|old| lost.get(&old.report.name));
            for (kind, endpoint) in lost.into_iter().flatten().filter(|_| !remote.is_stale) {
                self.missed.extend(remote.report.lane(*kind).map(|lane| (lane.id, *endpoint)));
            }
            remote.local = counterpart.cloned();
            remote.recognise();
            self.has_unknowns = true;
        }
        self.review_missed();
    }

    /// Wants a copy once entries that were missed have a place, unless the peer has none left.
    fn review_missed(&mut self) {
        let mut missed = std::mem::take(&mut self.missed);
        let (mut in_use, mut has_place) = (FxHashMap::default(), false);
        missed.retain(|(id, endpoint)| {
            let Some((remote, lane)) = self.lane(*id) else { return false };
            let in_use: &FxHashSet<_> = in_use.entry(*id).or_insert_with(|| {
                let backends = remote.report.backends.iter().flatten();
                backends.filter(|it| it.may_have_flows(lane.kind)).map(|it| it.endpoint).collect()
            });
            let naming =
                remote.local.as_ref().and_then(|it| it.naming(it.lane(lane.kind)?, endpoint));
            // A copy that is under way may have passed them.
            let is_due = naming.is_some() && self.copy != Copying::UnderWay;
            has_place |= is_due && in_use.contains(endpoint);
            !is_due && in_use.contains(endpoint)
        });
        self.missed = missed;
        if has_place {
            self.copy = Copying::Wanted;
        }
    }

    pub fn next_request(&mut self, now: Now) -> Option<Request> {
        if self.copy == Copying::Wanted {
            self.copy = Copying::UnderWay;
            return Some(Request::Copy);
        }
        if self.pulse_due <= now.moment {
            self.pulse_due = now.hz.after(now.moment, PULSE);
            return Some(Request::Pulse);
        }
        std::mem::take(&mut self.has_unknowns).then_some(())?;
        for remote in self.services.values_mut().filter(|remote| !remote.is_stale) {
            let unasked: Vec<_> =
                remote.unknown().filter(|nth| !remote.views[*nth].is_asked_for).collect();
            for nth in unasked {
                let view = &mut remote.views[nth];
                self.has_unknowns = true;
                let due = view.unknown_since.map(|since| now.hz.after(since, PATIENCE));
                if view.keepers().is_none() || due <= Some(now.moment) {
                    view.is_asked_for = true;
                    return Some(Request::Keepers { lane: remote.report.lanes[nth].id });
                }
            }
        }
        None
    }

    pub fn receive(
        &mut self,
        Message { sent, report }: Message,
        local: &Local,
        store: &Store,
        changes: &mut Changes,
    ) {
        let now = store.now();
        self.clock.observe(sent, now);
        match report {
            Report::Pulse { is_newcomer, .. } => {
                if std::mem::replace(&mut self.is_newcomer, is_newcomer) != is_newcomer {
                    self.services.values().for_each(|remote| changes.touch(remote));
                }
            }
            Report::Service(report) => self.receive_service(report, local, changes, now),
            Report::Gone { service } => drop(self.remove(&service, changes)),
            Report::Keepers { lane, slots } => {
                let Some((name, nth)) = self.lanes.get(&lane) else { return };
                if let Some(remote) = self.services.get_mut(name) {
                    remote.learn_keepers(*nth, slots);
                    changes.touch(remote);
                }
            }
            Report::Flows { occasion, tracked, translated } => {
                self.received += (tracked.len() + translated.len()) as u64;
                let sent = self.clock.moment(sent, now);
                for flow in &tracked {
                    let stored = self.store_tracked(flow, occasion, sent, store, changes);
                    self.account(stored, flow.lane, flow.backend);
                }
                for flow in &translated {
                    let stored = self.store_translated(flow, occasion, sent, store, changes);
                    self.account(stored, flow.lane, flow.backend);
                }
            }
            Report::Failures { lane, slots } => drop(self.restart_clocks(lane, &slots, store)),
            Report::Busy(backends) => {
                for (name, endpoint) in backends {
                    let own = self.services.get(&name).and_then(|remote| remote.local.as_ref());
                    own.inspect(|own| changes.note_busy(own, endpoint));
                }
            }
            Report::CopyEnd => {
                (self.state, self.copy) = (PeerState::Synced, Copying::Done);
                self.forget(changes, |remote| remote.is_stale);
                self.review_missed();
            }
        }
    }

    fn remove(&mut self, name: &str, changes: &mut Changes) -> Option<Remote> {
        let old = self.services.remove(name)?;
        changes.touch(&old);
        for lane in &old.report.lanes {
            // A service that was renamed has passed its lanes on.
            if self.lanes.get(&lane.id).is_some_and(|(owner, _)| **owner == *name) {
                self.lanes.remove(&lane.id);
            }
        }
        Some(old)
    }

    fn receive_service(
        &mut self,
        report: Arc<ServiceReport>,
        local: &Local,
        changes: &mut Changes,
        now: Now,
    ) {
        let (name, before) = (report.name.clone(), self.remove(&report.name, changes));
        for (nth, lane) in report.lanes.iter().enumerate() {
            self.lanes.insert(lane.id, (name.clone(), nth));
        }
        let mut remote = Remote::new(report, before, self.clock, now.moment);
        remote.local = local.counterpart(&remote.report).cloned();
        remote.recognise();
        changes.touch(&remote);
        self.services.insert(name, remote);
        self.has_unknowns = true;
        self.review_missed();
    }

    fn lane(&self, id: u32) -> Option<(&Remote, &LaneReport)> {
        let (name, nth) = self.lanes.get(&id)?;
        let remote = self.services.get(name)?;
        Some((remote, remote.report.lanes.get(*nth)?))
    }
}

//! One balancer's side of all its conversations with peers. The caller carries the messages, in
//! order and without gaps, and says when a connection begins and ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use lb_common::marks;
use rustc_hash::FxHashMap;

use super::{
    BusyBackends, PeerState, PeerStatus, Store,
    clock::millis,
    inbox::Inbox,
    local::{Local, LocalService},
    news::{Changes, awaits_backend},
    outbox::{Outbox, failures},
    remote::Remote,
    wire::{LaneKind, Message, Report, Request},
};
use crate::{
    config::Endpoint,
    state::{Balancer, PeerNews},
    time::{Moment, Now},
};

/// How long a start waits if no peer answers, and if one does but its copy does not end.
const WAIT_FOR_ANSWER: Duration = Duration::from_secs(5);
const WAIT_FOR_COPY: Duration = Duration::from_secs(60);
/// How often slots' clocks and backends' counters are looked at.
const SURVEY: Duration = Duration::from_millis(200);

pub struct Exchange {
    id: u64,
    local: Local,
    inboxes: BTreeMap<SocketAddr, Inbox>,
    /// By any number that the caller has for the connection.
    outboxes: BTreeMap<u64, Outbox>,
    changes: Changes,
    started: Moment,
    knows_peers: bool,
    is_ready: bool,
    surveyed: Moment,
    /// By counter column, of the backends that are leaving anywhere.
    packets: FxHashMap<u32, u64>,
    sent: u64,
}

impl Exchange {
    pub fn new(id: u64, balancer: &Balancer, is_cold: bool, now: Now) -> Self {
        Self {
            id,
            local: Local::new(balancer, &Local::default(), now.hz),
            inboxes: BTreeMap::new(),
            outboxes: BTreeMap::new(),
            changes: Changes { is_newcomer: is_cold, ..Changes::default() },
            started: now.moment,
            knows_peers: false,
            is_ready: false,
            surveyed: now.moment,
            packets: FxHashMap::default(),
            sent: 0,
        }
    }

    /// Call with each state that comes into force.
    pub fn follow(&mut self, balancer: &Balancer, now: Now) {
        let local = Local::new(balancer, &self.local, now.hz);
        let before = std::mem::replace(&mut self.local, local);
        let (old, new) = (&before.services, &self.local.services);
        let names: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        let differs =
            |name: &&Arc<str>| old.get(*name).map(Arc::as_ptr) != new.get(*name).map(Arc::as_ptr);
        let changed: Vec<_> = names.into_iter().filter(differs).cloned().collect();
        let lost = (changed.iter().filter_map(|name| old.get(name)))
            .map(|old| {
                (old.report.name.clone(), lost_backends(old, self.local.counterpart(&old.report)))
            })
            .collect();
        self.inboxes.values_mut().for_each(|inbox| inbox.follow(&self.local, &lost));
        self.outboxes.values_mut().for_each(|outbox| outbox.follow(&changed, &self.local));
        self.changes.busy.retain(|name, backends| {
            backends.retain(|backend, _| {
                new.get(name).is_some_and(|it| it.numbers.contains_key(backend))
            });
            !backends.is_empty()
        });
        self.changes.services.extend(changed);
    }

    /// `is_complete` unless a cluster has yet to name its members.
    pub fn set_peers(&mut self, peers: &BTreeSet<SocketAddr>, is_complete: bool) {
        for (_, mut gone) in self.inboxes.extract_if(.., |peer, _| !peers.contains(peer)) {
            gone.forget(&mut self.changes, |_| true);
        }
        for peer in peers {
            self.inboxes.entry(*peer).or_insert_with(Inbox::new);
        }
        self.knows_peers = is_complete;
    }

    pub fn connected(&mut self, peer: SocketAddr) {
        self.inboxes.get_mut(&peer).map(Inbox::connect);
    }

    /// Returns whether that changes the peer's state.
    pub fn disconnected(
        &mut self,
        peer: SocketAddr,
        state: PeerState,
        reason: String,
        now: Now,
    ) -> bool {
        self.inboxes.get_mut(&peer).is_some_and(|inbox| inbox.disconnect(state, reason, now))
    }

    pub fn receive(&mut self, peer: SocketAddr, message: Message, store: &Store) {
        if let Some(inbox) = self.inboxes.get_mut(&peer) {
            inbox.receive(message, &self.local, store, &mut self.changes);
        }
    }

    pub fn next_request(&mut self, peer: SocketAddr, now: Now) -> Option<Request> {
        self.inboxes.get_mut(&peer)?.next_request(now)
    }

    pub fn subscribe(&mut self, subscriber: u64, store: &Store) {
        self.outboxes.insert(subscriber, Outbox::new(&self.local, store));
    }

    pub fn unsubscribe(&mut self, subscriber: u64) {
        self.outboxes.remove(&subscriber);
    }

    pub fn hear(&mut self, subscriber: u64, request: &Request) {
        if let Some(outbox) = self.outboxes.get_mut(&subscriber) {
            outbox.hear(request, &self.local);
        }
    }

    pub fn next_message(&mut self, subscriber: u64, store: &Store) -> Option<Message> {
        let pulse = Report::Pulse { id: self.id, is_newcomer: self.changes.is_newcomer };
        let report = self.outboxes.get_mut(&subscriber)?.next(pulse, &self.local, store)?;
        if let Report::Flows { tracked, translated, .. } = &report {
            self.sent += (tracked.len() + translated.len()) as u64;
        }
        Some(Message { sent: millis(store.now().moment, store.now().hz), report })
    }

    /// Takes note of what packets have written. Returns whether they have marked any entry.
    pub fn collect(&mut self, store: &Store) -> bool {
        let (mut positions, mut is_any) = (Vec::new(), false);
        for (index, group) in store.tables.nat.marks.iter().enumerate() {
            marks::take(group, index, |position| positions.push(position));
            if !positions.is_empty() {
                self.outboxes.values_mut().for_each(|outbox| outbox.note_marks(&positions));
                positions.clear();
                is_any = true;
            }
        }
        let now = store.now();
        if now.hz.after(self.surveyed, SURVEY) <= now.moment {
            self.survey_failures(store);
            self.survey_leavers(store);
            self.surveyed = now.moment;
        }
        is_any
    }

    fn survey_failures(&mut self, store: &Store) {
        for lane in self.local.services.values().flat_map(|service| &service.lanes) {
            if failures(&self.local, lane.id, self.surveyed, store).next().is_some() {
                self.outboxes.values_mut().for_each(|outbox| outbox.note_failures(lane.id));
            }
        }
    }

    /// A balancer that drains a backend waits until no peer forwards to it either.
    fn survey_leavers(&mut self, store: &Store) {
        let (mut packets, mut busy) = (FxHashMap::default(), Vec::new());
        for remote in self.inboxes.values().flat_map(|inbox| inbox.services.values()) {
            let Some(service) = &remote.local else { continue };
            for (endpoint, member) in
                remote.leaving.iter().filter_map(|it| Some((it, service.member(it)?)))
            {
                packets.entry(member.counter().0).or_insert_with_key(|column| {
                    let count = store.counts.forwarded(member.counter()).packets;
                    if self.packets.get(column).is_some_and(|before| *before != count) {
                        busy.push((service.report.name.clone(), *endpoint));
                    }
                    count
                });
            }
        }
        self.packets = packets;
        self.outboxes.values_mut().for_each(|outbox| outbox.note_busy(&busy));
    }

    /// All news must be put in force, in order.
    pub fn news(&mut self, now: Now) -> Option<PeerNews> {
        self.inboxes.values_mut().for_each(|inbox| inbox.forget_if_gone(&mut self.changes, now));
        let is_newcomer = self.changes.is_newcomer;
        let becomes_ready = !self.is_ready && self.has_waited_enough(now);
        if becomes_ready {
            (self.is_ready, self.changes.is_newcomer) = (true, false);
            self.changes.services.extend(self.local.services.keys().cloned());
        }
        let Changes { services, held, named, .. } = &mut self.changes;
        let (changed, held, named) = (take(services), take(held), take(named));
        if changed.is_empty() && held.is_empty() && named.is_empty() && !becomes_ready {
            return None;
        }
        let mut remotes = FxHashMap::<&str, Vec<(&Inbox, &Remote)>>::default();
        for inbox in self.inboxes.values() {
            for remote in inbox.services.values() {
                if let Some(own) =
                    remote.local.as_ref().filter(|it| changed.contains(&it.report.name))
                {
                    remotes.entry(&own.report.name).or_default().push((inbox, remote));
                }
            }
        }
        let mut news = PeerNews { held, named, is_ready: self.is_ready, ..PeerNews::default() };
        for service in changed.iter().filter_map(|name| self.local.services.get(name)) {
            let remotes = remotes.remove(&*service.report.name).unwrap_or_default();
            // Until then, the disputes that the last controller left may be with a peer to come.
            if self.is_ready || !remotes.is_empty() {
                news.add(service, &remotes.iter().map(|(_, it)| *it).collect::<Vec<_>>(), now);
            }
            // A peer that has cut a backend has forgotten which slots it had.
            let cuts = |it: &&Remote| {
                it.report.backends.iter().flatten().filter(|it| it.is_cut != [false; 2]).count()
            };
            let elders = remotes.iter().filter(|(inbox, _)| is_newcomer && !inbox.is_newcomer);
            if let Some(elder) = elders.map(|(_, remote)| *remote).min_by_key(cuts) {
                news.inherit(service, elder, now);
            }
        }
        Some(news)
    }

    fn has_waited_enough(&self, now: Now) -> bool {
        let has_waited = |time| now.hz.after(self.started, time) <= now.moment;
        let any = |state| self.inboxes.values().any(|inbox| inbox.state == state);
        let is_behind = |inbox: &Inbox| {
            inbox.state.is_connected()
                && (!inbox.has_caught_up() || inbox.services.values().any(awaits_backend))
        };
        let has_answers = self.knows_peers
            && !any(PeerState::Connecting)
            && (any(PeerState::Synced) || self.inboxes.is_empty());
        has_waited(WAIT_FOR_COPY)
            || (!self.inboxes.values().any(is_behind)
                && (has_answers || has_waited(WAIT_FOR_ANSWER)))
    }

    pub fn peers(&self) -> Vec<PeerStatus> {
        self.inboxes.iter().map(|(address, inbox)| inbox.status(*address)).collect()
    }

    /// Entries, to all subscribers together.
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// Whether packets may be marking entries.
    pub fn is_tracking(&self) -> bool {
        self.local.is_tracking
    }

    pub fn busy_backends(&self) -> &BusyBackends {
        &self.changes.busy
    }
}

/// The backends whose entries a change of state has cut or orphaned.
fn lost_backends(old: &LocalService, new: Option<&Arc<LocalService>>) -> Vec<(LaneKind, Endpoint)> {
    let all =
        old.lanes.iter().flat_map(|lane| old.numbers.keys().map(move |endpoint| (lane, endpoint)));
    all.filter(|(lane, endpoint)| {
        let after = new.and_then(|new| new.naming(new.lane(lane.kind)?, endpoint));
        old.naming(lane, endpoint).is_some_and(|before| Some(before) != after)
    })
    .map(|(lane, endpoint)| (lane.kind, *endpoint))
    .collect()
}

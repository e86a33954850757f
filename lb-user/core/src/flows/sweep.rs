//! A pass over the tables of flows that erases what is no longer needed, and counts the rest.

use std::{ops::Range, sync::Arc};

use lb_common::{
    counters::Counter,
    flow::Flow,
    image::Number,
    schedule::Load,
    tracking::{Age, Cell, GIVE_WAY_SECONDS},
};
use rustc_hash::FxHashMap;

use super::{FlowTable, Tables, Translations, loads::Recount};
use crate::{
    config::Protocol,
    state::{Balancer, Census, Member, Service, census::ServiceCensus},
    time::Now,
};

/// Runs in pieces, so that other work can go between them. It must not begin until every
/// packet that saw an earlier state has finished, since those may still record on slots that
/// are held now.
pub struct Sweep {
    /// As they were when it began, in the order of the census.
    services: Vec<Arc<Service>>,
    census: Census,
    /// By service, and then by backend number if its scheduler counts connections.
    recounts: Vec<Vec<Recount>>,
    /// By lane id: the service's index, and the lane's within it.
    lanes: FxHashMap<u32, (usize, usize)>,
    /// By the lane id of its sticky clients, a service's index.
    sticky: FxHashMap<u32, usize>,
    has_begun: bool,
    /// Lanes from this id on are younger than the sweep.
    next_lane: u32,
}

impl Sweep {
    pub fn new(balancer: &Balancer) -> Self {
        let (mut lanes, mut recounts) = (FxHashMap::default(), Vec::new());
        for (index, service) in balancer.services.iter().enumerate() {
            let states = &service.state.lanes;
            lanes.extend(states.iter().enumerate().map(|(nth, lane)| (lane.id, (index, nth))));
            let counts = service.config.scheduler.counts_connections();
            recounts.push(vec![
                Recount::default();
                if counts { service.state.members.len() } else { 0 }
            ]);
        }
        let sticky = (balancer.services.iter().zip(0..))
            .filter_map(|(service, index)| Some((service.state.sticky_lane?, index)))
            .collect();
        let services = balancer.services.clone();
        let census =
            Census { services: services.iter().map(ServiceCensus::new).collect(), entries: 0 };
        Self {
            services,
            census,
            recounts,
            lanes,
            sticky,
            has_begun: false,
            next_lane: balancer.next_lane,
        }
    }

    /// Sweeps some of [`Tables::lines`]. `in_force` must stay in force until this returns.
    ///
    /// Returns the connections that it ended, whose clients do not know yet.
    pub fn run(&mut self, in_force: &Balancer, tables: Tables, lines: Range<usize>) -> Vec<Flow> {
        for (index, census) in self.census.services.iter_mut().enumerate() {
            let current = in_force.services.get(index);
            census.stale |= current.is_none_or(|current| !census.is_of(current));
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            self.each_recount(tables.loads, |recount, [word, _]| {
                recount.before = Load(word.load())
            });
        }
        let buckets = tables.tracked.buckets.len();
        let mut severed = self.sweep_tracked(
            tables.tracked,
            lines.start.min(buckets)..lines.end.min(buckets),
            tables.nat.now,
        );
        let records = lines.start.saturating_sub(buckets)..lines.end.saturating_sub(buckets);
        severed.extend(self.sweep_nat(&tables.nat, records));
        severed
    }

    fn sweep_tracked(&mut self, table: FlowTable, buckets: Range<usize>, now: Now) -> Vec<Flow> {
        let mut severed = Vec::new();
        table.entries(buckets).for_each(|cell| {
            let ((lane, slot), entry) = (cell.lane_and_slot(), cell.entry);
            let backend = (entry.number(), entry.generation());
            let is_fresh = !cell.age().is_expired(now.moment.tick());
            let is_needed = is_fresh && self.is_needed(lane, backend, Some(slot));
            let connection =
                (!is_needed && entry.is_live() && self.is_cut_connection(lane, backend))
                    .then(|| cell.key().flow());
            // A packet that changes the entry meanwhile makes the erasure fail. It is then kept.
            let is_kept = is_needed || !cell.erase();
            if is_kept {
                self.count(lane, backend.0, Some(slot));
            } else {
                severed.extend(connection);
            }
            if self.recount_of(lane, backend.0).is_some() {
                let is_live = is_kept && !give_up_handshake(&cell, now);
                self.recount(lane, backend.0, entry.is_live(), is_live);
            }
        });
        severed
    }

    fn is_cut_connection(&self, lane: u32, backend: (Number, u8)) -> bool {
        self.lanes.get(&lane).is_some_and(|&(service, nth)| {
            self.services[service].state.lanes[nth].protocol == Protocol::Tcp
                && self.census.services[service].lanes[nth].is_cut(backend)
        })
    }

    fn sweep_nat(&mut self, table: &Translations, records: Range<usize>) -> Vec<Flow> {
        let mut severed = Vec::new();
        for found in table.flows(records) {
            let (state, lane) = (found.state, found.record.lane.load());
            let is_expired = table.is_expired(&found);
            if is_expired && table.is_worth_remembering(&found) {
                continue;
            }
            let is_needed =
                !is_expired && self.is_needed(lane, (state.number(), state.generation()), None);
            let connection =
                (!is_needed && state.is_open() && !state.is_udp()).then(|| found.outside(table));
            let is_kept = is_needed || !table.erase(&found);
            self.recount(lane, state.number(), state.is_live(), is_kept);
            if is_kept {
                self.count(lane, state.number(), None);
            } else {
                severed.extend(connection.flatten());
            }
        }
        severed
    }

    fn is_needed(&self, lane: u32, (number, generation): (Number, u8), slot: Option<u32>) -> bool {
        if let Some(&service) = self.sticky.get(&lane) {
            // A client may be away while its backend is down for a moment.
            let stays = |member: &Member| member.leaving.is_none();
            return self.census.services[service].stale
                || self.services[service].state.member(number).is_some_and(stays);
        }
        let Some(&(service, nth)) = self.lanes.get(&lane) else { return lane >= self.next_lane };
        let census = &self.census.services[service];
        let lane = &census.lanes[nth];
        let is_cut = lane.is_cut((number, generation));
        // Without its entry, a held slot's flow goes to `current`.
        let is_redundant = slot.is_some_and(|slot| {
            lane.is_held(slot) && self.services[service].state.table[slot as usize] == number
        });
        census.stale || !(is_cut || is_redundant)
    }

    fn count(&mut self, lane: u32, number: Number, slot: Option<u32>) {
        self.census.entries += 1;
        let Some(&(service, nth)) = self.lanes.get(&lane) else { return };
        let lane = &mut self.census.services[service].lanes[nth];
        if let Some(flows) = lane.flows.get_mut(number.index()) {
            *flows += 1;
        }
        slot.inspect(|slot| lane.occupy(*slot));
    }

    /// For a slot that has been given a peer's entry, perhaps where the sweep has been already.
    pub fn expect_entry(&mut self, lane: u32, slot: u32) {
        if let Some(&(service, nth)) = self.lanes.get(&lane) {
            self.census.services[service].lanes[nth].occupy(slot);
        }
    }

    /// The same for a backend.
    pub fn expect_flow(&mut self, lane: u32, number: Number) {
        if let Some(&(service, nth)) = self.lanes.get(&lane) {
            self.census.services[service].lanes[nth].expected.insert(number);
        }
    }

    fn recount_of(&mut self, lane: u32, number: Number) -> Option<&mut Recount> {
        self.recounts[self.lanes.get(&lane)?.0].get_mut(number.index())
    }

    fn recount(&mut self, lane: u32, number: Number, was_live: bool, is_live: bool) {
        if let Some(recount) = self.recount_of(lane, number).filter(|_| was_live) {
            *if is_live { &mut recount.live } else { &mut recount.ended } += 1;
        }
    }

    fn each_recount(&mut self, loads: &[Counter], visit: impl Fn(&mut Recount, &Counter)) {
        for (service, recounts) in self.services.iter().zip(&mut self.recounts) {
            for (member, recount) in service.state.members.iter().zip(recounts) {
                if let Some(load) =
                    member.as_ref().and_then(|it| loads.get(it.counter().0 as usize))
                {
                    visit(recount, load);
                }
            }
        }
    }

    /// Call after every line has been swept. The ladders must then be rebuilt.
    pub fn finish(mut self, loads: &[Counter]) -> Census {
        self.each_recount(loads, |recount, [word, _]| recount.apply(word));
        self.census
    }
}

/// A SYN that nothing follows would count as a connection for all of `idle_timeout`.
fn give_up_handshake(cell: &Cell, now: Now) -> bool {
    let patience = Age { life: GIVE_WAY_SECONDS * now.hz.0, ..cell.age() };
    cell.entry.is_opening()
        && patience.is_expired(now.moment.tick())
        && cell.replace(cell.entry.closed())
}

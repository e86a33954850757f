//! A pass over the flow table that erases what is no longer needed, and counts the rest.

use std::{ops::Range, sync::Arc};

use lb_common::tracking::{Cell, Tick};
use rustc_hash::FxHashMap;

use super::FlowTable;
use crate::{
    state::{Balancer, LaneState, Recording, Service},
    time::Moment,
};

/// Runs in pieces, so that other work can go between them. It must not begin until every
/// packet that saw an earlier state has finished, since those may still record on slots that
/// are held now.
pub struct Sweep {
    census: Census,
    /// By lane id: the service's index, and the lane's within it.
    lanes: FxHashMap<u32, (usize, usize)>,
    /// Lanes from this id on are younger than the sweep.
    next_lane: u32,
}

/// What a sweep found.
#[derive(Default)]
pub struct Census {
    services: Vec<ServiceCensus>,
    pub entries: usize,
}

struct ServiceCensus {
    /// As it was when the sweep began.
    service: Arc<Service>,
    /// It has changed since, so the sweep only counts its entries.
    stale: bool,
    lanes: Vec<LaneCensus>,
}

pub(crate) struct LaneCensus {
    /// By backend number.
    pub flows: Vec<u32>,
    generations: Vec<Option<u8>>,
    /// By slot, if any is unsettled.
    slots: Vec<SlotCensus>,
}

#[derive(Clone, Copy, PartialEq)]
enum SlotCensus {
    /// Moving or settled, or in a lane that always records.
    Other,
    Held,
    HeldAndOccupied,
}

impl LaneCensus {
    fn new(service: &Service, lane: &LaneState) -> Self {
        let state = &service.state;
        let mut slots = Vec::new();
        if lane.recording == Recording::OnChange {
            for held in lane.unsettled.iter().filter(|slot| !slot.is_moving(&state.table)) {
                slots.resize(state.table.len(), SlotCensus::Other);
                slots[held.slot as usize] = SlotCensus::Held;
            }
        }
        let generations = (state.members.iter())
            .map(|member| member.as_ref().map(|member| member.generation(lane.protocol)))
            .collect();
        Self { flows: vec![0; state.members.len()], generations, slots }
    }

    pub fn is_occupied(&self, slot: u32) -> bool {
        self.slots.get(slot as usize) == Some(&SlotCensus::HeldAndOccupied)
    }
}

impl Sweep {
    pub fn new(balancer: &Balancer) -> Self {
        let mut lanes = FxHashMap::default();
        let mut services = Vec::with_capacity(balancer.services.len());
        for (index, service) in balancer.services.iter().enumerate() {
            let states = &service.state.lanes;
            lanes.extend(states.iter().enumerate().map(|(nth, lane)| (lane.id, (index, nth))));
            services.push(ServiceCensus {
                service: service.clone(),
                stale: false,
                lanes: states.iter().map(|lane| LaneCensus::new(service, lane)).collect(),
            });
        }
        Self { census: Census { services, entries: 0 }, lanes, next_lane: balancer.next_lane }
    }

    /// Sweeps some buckets. `in_force` must stay in force until this returns.
    pub fn run(
        &mut self,
        in_force: &Balancer,
        table: FlowTable,
        buckets: Range<usize>,
        now: Moment,
    ) {
        for (index, census) in self.census.services.iter_mut().enumerate() {
            let current = in_force.services.get(index);
            census.stale |= current.is_none_or(|current| !Arc::ptr_eq(current, &census.service));
        }
        table.entries(buckets).for_each(|cell| {
            // A packet that changes the entry meanwhile makes the erasure fail. It is then kept.
            let key = cell.lane_and_slot();
            if self.is_needed(&cell, key, now.tick()) || !cell.erase() {
                self.count(&cell, key);
            }
        });
    }

    fn is_needed(&self, cell: &Cell, (lane, slot): (u32, u32), now: Tick) -> bool {
        if cell.age().is_expired(now) {
            return false;
        }
        let Some(&(service, nth)) = self.lanes.get(&lane) else { return lane >= self.next_lane };
        let census = &self.census.services[service];
        let (lane, number) = (&census.lanes[nth], cell.entry.number());
        let is_cut = lane.generations.get(number.index()) != Some(&Some(cell.entry.generation()));
        // Without its entry, a held slot's flow goes to `current`.
        let is_redundant = lane.slots.get(slot as usize).is_some_and(|s| *s != SlotCensus::Other)
            && census.service.state.table[slot as usize] == number;
        census.stale || !(is_cut || is_redundant)
    }

    fn count(&mut self, cell: &Cell, (lane, slot): (u32, u32)) {
        self.census.entries += 1;
        let Some(&(service, nth)) = self.lanes.get(&lane) else { return };
        let lane = &mut self.census.services[service].lanes[nth];
        if let Some(flows) = lane.flows.get_mut(cell.entry.number().index()) {
            *flows += 1;
        }
        if let Some(slot @ SlotCensus::Held) = lane.slots.get_mut(slot as usize) {
            *slot = SlotCensus::HeldAndOccupied;
        }
    }

    /// Call after every bucket has been swept.
    pub fn finish(self) -> Census {
        self.census
    }
}

impl Census {
    /// The counts for a service, if it is the very one that was swept.
    pub(crate) fn conclusive(&self, index: usize, service: &Arc<Service>) -> Option<&[LaneCensus]> {
        let census = self.services.get(index)?;
        (!census.stale && Arc::ptr_eq(&census.service, service)).then_some(&census.lanes)
    }

    /// Flows by backend number, for the service with this name.
    pub(crate) fn flows(&self, name: &str) -> Vec<u32> {
        let index = self.services.binary_search_by(|census| (*census.service.state.name).cmp(name));
        let lanes = index.map_or(&[][..], |index| &self.services[index].lanes);
        let sum = |number: usize| lanes.iter().map(|lane| lane.flows[number]).sum();
        (0..lanes.first().map_or(0, |lane| lane.flows.len())).map(sum).collect()
    }
}

//! What a sweep of the tables of flows has found, for the state to conclude from.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
};

use fixedbitset::FixedBitSet;
use lb_common::image::Number;

use super::{LaneState, Recording, Service};

#[derive(Default)]
pub struct Census {
    pub(crate) services: Vec<ServiceCensus>,
    pub entries: usize,
}

pub(crate) struct ServiceCensus {
    name: Arc<str>,
    /// As it was when the sweep began. A census is kept until the next, and its tables need not be.
    service: Weak<Service>,
    /// It has changed since, so the sweep only counts its entries.
    pub stale: bool,
    pub lanes: Vec<LaneCensus>,
}

pub(crate) struct LaneCensus {
    /// By backend number.
    pub flows: Vec<u32>,
    /// Backends that may have flows which it did not see.
    pub expected: BTreeSet<Number>,
    generations: Vec<Option<u8>>,
    /// Slots that may settle, and those of them that have entries. Both are empty if there are none.
    held: FixedBitSet,
    occupied: FixedBitSet,
}

impl ServiceCensus {
    pub fn new(service: &Arc<Service>) -> Self {
        let lanes = service.state.lanes.iter().map(|lane| LaneCensus::new(service, lane)).collect();
        Self {
            name: service.state.name.clone(),
            service: Arc::downgrade(service),
            stale: false,
            lanes,
        }
    }

    pub fn is_of(&self, service: &Arc<Service>) -> bool {
        self.service.as_ptr() == Arc::as_ptr(service)
    }
}

impl LaneCensus {
    fn new(service: &Service, lane: &LaneState) -> Self {
        let state = &service.state;
        let mut held = FixedBitSet::new();
        if lane.recording == Recording::OnChange {
            for it in lane.unsettled.iter().filter(|slot| !slot.records(&state.table)) {
                held.grow(state.table.len());
                held.insert(it.slot as usize);
            }
        }
        let occupied = FixedBitSet::with_capacity(held.len());
        let generations = (state.members.iter())
            .map(|member| member.as_ref().map(|member| member.generation(lane.protocol)))
            .collect();
        Self {
            flows: vec![0; state.members.len()],
            expected: BTreeSet::new(),
            generations,
            held,
            occupied,
        }
    }

    pub fn is_cut(&self, (number, generation): (Number, u8)) -> bool {
        self.generations.get(number.index()) != Some(&Some(generation))
    }

    pub fn is_held(&self, slot: u32) -> bool {
        self.held.contains(slot as usize)
    }

    pub fn occupy(&mut self, slot: u32) {
        if self.is_held(slot) {
            self.occupied.insert(slot as usize);
        }
    }

    pub fn is_occupied(&self, slot: u32) -> bool {
        self.occupied.contains(slot as usize)
    }
}

impl Census {
    /// The counts for a service, if it is the very one that was swept.
    pub(crate) fn conclusive(&self, index: usize, service: &Arc<Service>) -> Option<&[LaneCensus]> {
        let census = self.services.get(index)?;
        (!census.stale && census.is_of(service)).then_some(&census.lanes)
    }

    /// Flows by backend number, for the service with this name.
    pub(crate) fn flows(&self, name: &str) -> Vec<u32> {
        let index = self.services.binary_search_by(|census| (*census.name).cmp(name));
        let lanes = index.map_or(&[][..], |index| &self.services[index].lanes);
        let sum = |number: usize| lanes.iter().map(|lane| lane.flows[number]).sum();
        (0..lanes.first().map_or(0, |lane| lane.flows.len())).map(sum).collect()
    }
}

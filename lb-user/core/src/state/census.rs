//! What a sweep of the tables of flows has found, for the state to conclude from.

use std::{collections::BTreeSet, sync::Arc};

use lb_common::image::Number;

use super::{LaneState, Recording, Service};

#[derive(Default)]
pub struct Census {
    pub(crate) services: Vec<ServiceCensus>,
    pub entries: usize,
}

pub(crate) struct ServiceCensus {
    /// As it was when the sweep began.
    pub service: Arc<Service>,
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
    /// By slot, if any is unsettled.
    slots: Vec<SlotCensus>,
}

#[derive(Clone, Copy, PartialEq)]
enum SlotCensus {
    /// Moving, disputed or settled, or in a lane that always records.
    Other,
    Held,
    HeldAndOccupied,
}

impl LaneCensus {
    pub fn new(service: &Service, lane: &LaneState) -> Self {
        let state = &service.state;
        let mut slots = Vec::new();
        if lane.recording == Recording::OnChange {
            for held in lane.unsettled.iter().filter(|slot| !slot.records(&state.table)) {
                slots.resize(state.table.len(), SlotCensus::Other);
                slots[held.slot as usize] = SlotCensus::Held;
            }
        }
        let generations = (state.members.iter())
            .map(|member| member.as_ref().map(|member| member.generation(lane.protocol)))
            .collect();
        Self { flows: vec![0; state.members.len()], expected: BTreeSet::new(), generations, slots }
    }

    pub fn is_cut(&self, (number, generation): (Number, u8)) -> bool {
        self.generations.get(number.index()) != Some(&Some(generation))
    }

    pub fn is_held(&self, slot: u32) -> bool {
        self.slots.get(slot as usize).is_some_and(|slot| *slot != SlotCensus::Other)
    }

    pub fn occupy(&mut self, slot: u32) {
        if let Some(slot @ SlotCensus::Held) = self.slots.get_mut(slot as usize) {
            *slot = SlotCensus::HeldAndOccupied;
        }
    }

    pub fn is_occupied(&self, slot: u32) -> bool {
        self.slots.get(slot as usize) == Some(&SlotCensus::HeldAndOccupied)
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

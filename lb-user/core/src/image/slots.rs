//! A lane's slots, each in as few bits as hold what the lane needs now.

use bytemuck::Zeroable;
use lb_common::image::{Lane, Line, Number, Slot};
use serde::{Deserialize, Serialize};

use crate::state::{LaneState, ServiceState};

/// The shift of a slot that has a word to itself.
const WHOLE: u8 = 5;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SlotLayout {
    pub offset: u64,
    pub shift: u8,
}

impl SlotLayout {
    /// A lane with no more than it takes to read slots. `None` if no release wrote this.
    pub fn lane(self, size: u32) -> Option<Lane> {
        (self.shift <= WHOLE && self.offset.is_multiple_of(Line::SIZE)).then(|| Lane {
            slots: Line::at(self.offset),
            size,
            slot_shift: self.shift,
            slot_mask: u32::MAX >> (32 - (1 << self.shift)),
            ..Lane::zeroed()
        })
    }
}

/// A slot takes `1 << shift` bits.
pub(super) fn shift(service: &ServiceState, lane: &LaneState) -> u8 {
    let bits = service.members.len().next_power_of_two().ilog2();
    if lane.unsettled.is_empty() { bits.next_power_of_two().ilog2() as u8 } else { WHOLE }
}

pub(super) fn encode(service: &ServiceState, lane: &LaneState) -> Vec<u32> {
    let table = service.table.to_vec();
    let packers = [pack::<32>, pack::<16>, pack::<8>, pack::<4>, pack::<2>, pack::<1>];
    let mut words = packers[usize::from(shift(service, lane))](&table);
    for it in lane.unsettled.iter() {
        let records = if it.is_disputed() { Slot::MOVING } else { 0 };
        words[it.slot as usize] = Slot::unsettled(table[it.slot as usize], it.previous).0 | records;
    }
    words
}

/// `N` slots to a word, the first lowest.
fn pack<const N: usize>(table: &[Number]) -> Vec<u32> {
    let word = |slots: &[Number]| {
        let placed = slots.iter().enumerate().map(|(nth, it)| u32::from(it.0) << (nth * 32 / N));
        placed.fold(0, |word, slot| word | slot)
    };
    let (whole, rest) = table.as_chunks::<N>();
    whole.iter().map(|slots| word(slots)).chain([word(rest)]).collect()
}

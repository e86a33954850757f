//! A lane's slots, each in as few bytes as hold what the lane needs now.

use bytemuck::Zeroable;
use lb_common::image::{Lane, Line, Slot};
use serde::{Deserialize, Serialize};

use crate::state::{LaneState, ServiceState};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct SlotLayout {
    pub offset: u64,
    pub shift: u8,
}

impl SlotLayout {
    /// A lane with no more than it takes to read slots. `None` if no release wrote this.
    pub fn lane(self, size: u32) -> Option<Lane> {
        (self.shift <= 2 && self.offset.is_multiple_of(Line::SIZE)).then(|| Lane {
            slots: Line::at(self.offset),
            size,
            slot_shift: self.shift,
            slot_mask: u32::MAX >> (32 - (8 << self.shift)),
            ..Lane::zeroed()
        })
    }
}

/// A slot takes `1 << shift` bytes.
pub(super) fn shift(service: &ServiceState, lane: &LaneState) -> u8 {
    match service.members.len() {
        _ if !lane.unsettled.is_empty() => 2,
        ..=256 => 0,
        _ => 1,
    }
}

pub(super) fn encode(service: &ServiceState, lane: &LaneState) -> Vec<u8> {
    let table = &service.table.to_vec()[..];
    match shift(service, lane) {
        0 => table.iter().map(|owner| owner.0 as u8).collect(),
        1 => bytemuck::cast_slice(table).to_vec(),
        _ => {
            let mut slots: Vec<u32> = table.iter().map(|owner| owner.0.into()).collect();
            for it in lane.unsettled.iter() {
                let records = if it.is_disputed() { Slot::MOVING } else { 0 };
                slots[it.slot as usize] =
                    Slot::unsettled(table[it.slot as usize], it.previous).0 | records;
            }
            bytemuck::cast_slice(&slots).to_vec()
        }
    }
}

//! A lane's slots, each in as few bits as hold what the lane needs now.
//!
//! A change unsettles many slots, but in few different ways. Each way is stored once, in the
//! palette, so a table seldom grows while its slots move.

use bytemuck::Zeroable;
use lb_common::image::{Lane, Line, Slot};
use rustc_hash::FxHashMap;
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
    pub fn lane(self, size: u32, service: &ServiceState) -> Option<Lane> {
        (self.shift <= WHOLE && self.offset.is_multiple_of(Line::SIZE)).then(|| Lane {
            slots: Line::at(self.offset),
            size,
            backends: service.members.len() as u16,
            slot_shift: self.shift,
            slot_mask: mask(self.shift),
            ..Lane::zeroed()
        })
    }
}

fn mask(shift: u8) -> u32 {
    u32::MAX >> (u32::BITS - (1 << shift))
}

pub(super) struct Encoding<'a> {
    service: &'a ServiceState,
    palette: Vec<u32>,
    /// Each unsettled slot, and what it holds.
    marked: Vec<(u32, u32)>,
}

impl<'a> Encoding<'a> {
    pub fn new(service: &'a ServiceState, lane: &LaneState) -> Self {
        let (mut palette, mut values) = (Vec::new(), FxHashMap::default());
        let marked = lane.unsettled.iter().map(|it| {
            let records = if it.is_disputed() { Slot::MOVING } else { 0 };
            let slot = Slot::unsettled(service.table[it.slot as usize], it.previous).0 | records;
            let value = values.entry(slot).or_insert_with(|| {
                palette.push(slot);
                (service.members.len() + palette.len() - 1) as u32
            });
            (it.slot, *value)
        });
        Self { marked: marked.collect(), service, palette }
    }

    /// A slot takes `1 << shift` bits.
    pub fn shift(&self) -> u8 {
        let values = self.service.members.len() + self.palette.len();
        values.next_power_of_two().ilog2().next_power_of_two().ilog2() as u8
    }

    /// In bytes, with at least one for each slot, as the room for them to move in follows from this.
    pub fn generous_size(&self) -> usize {
        (self.service.table.len() << self.shift().saturating_sub(3)) + size_of_val(&*self.palette)
    }

    pub fn words(&self) -> Vec<u32> {
        let shift = self.shift();
        let mut words = self.service.table.packed(shift);
        for (slot, value) in &self.marked {
            let (word, bit) = ((slot << shift) / u32::BITS, (slot << shift) % u32::BITS);
            let word = &mut words[word as usize];
            *word = *word & !(mask(shift) << bit) | value << bit;
        }
        words.extend(&self.palette);
        words
    }
}

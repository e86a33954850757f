//! Which entries the peers have yet to hear of: a bit for each cell of both tables of flows.
//!
//! Unlike a queue, the bits cannot overflow, and an entry that changes twice is sent once.

use crate::{
    image::{Directory, Table},
    shared::Shared,
    tracking::CELLS,
};

const BITS: u32 = u64::BITS;

/// A word with a bit for each of the others that may have one set, and then those.
pub type MarkGroup = [Shared; 1 + BITS as usize];

/// A cell of the flow table, or a record of NAT's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(u32);

impl Position {
    #[inline(always)]
    pub fn of_cell(bucket: u32, cell: usize) -> Self {
        Self((bucket * CELLS as u32 + cell as u32) << 1)
    }

    #[inline(always)]
    pub fn of_record(index: u32) -> Self {
        Self(index << 1 | 1)
    }

    /// The table, and the number of the cell or record in it.
    pub fn locate(self) -> (Table, usize) {
        (if self.0 & 1 == 0 { Table::Tracked } else { Table::Nat }, (self.0 >> 1) as usize)
    }

    /// How many groups cover tables of up to this many entries.
    pub fn groups_for(entries: u32) -> u32 {
        (2 * entries).div_ceil(BITS * BITS)
    }
}

/// Where the groups are: a map in the kernel, or a slice.
pub trait Marks {
    fn group(&self, index: u32) -> Option<&MarkGroup>;

    /// Call once the entry has been written.
    #[inline(always)]
    fn mark(&self, Position(position): Position) {
        if let Some(group) = self.group(position / (BITS * BITS)) {
            let word = position / BITS % BITS;
            group[1 + word as usize].set_bits(1 << (position % BITS));
            group[0].set_bits(1 << word);
        }
    }

    #[inline(always)]
    fn mark_if_synced(&self, directory: &Directory, position: Position) {
        if directory.is_synced != 0 {
            self.mark(position);
        }
    }
}

impl Marks for [MarkGroup] {
    fn group(&self, index: u32) -> Option<&MarkGroup> {
        self.get(index as usize)
    }
}

/// Clears the marks of group number `index`, and gives each to `visit`.
#[cfg(not(target_arch = "bpf"))]
#[inline]
pub fn take(group: &MarkGroup, index: usize, mut visit: impl FnMut(Position)) {
    fn set_bits(word: &Shared) -> impl Iterator<Item = u32> {
        let mut bits = if word.load() == 0 { 0 } else { word.take() };
        core::iter::from_fn(move || {
            let lowest = (bits != 0).then(|| bits.trailing_zeros());
            bits &= bits.wrapping_sub(1);
            lowest
        })
    }
    for word in set_bits(&group[0]) {
        for bit in set_bits(&group[1 + word as usize]) {
            visit(Position((index as u32 * BITS + word) * BITS + bit));
        }
    }
}

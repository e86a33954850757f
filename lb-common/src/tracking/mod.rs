//! The flow table: one for all CPUs, lock-free, in buckets of eight.
//!
//! A packet that only follows its entry reads one cache line, the [`Bucket`], where an entry
//! is known by a secret 32-bit tag. Whatever writes to an entry first compares the whole flow,
//! which lies in the bucket's [`Details`], so no sender can change another flow's entry.

mod bucket;
mod entry;
mod key;

pub(crate) use bucket::lowest_bit;
pub use bucket::{Bucket, CELLS, Cell, Details, Place, is_flooded};
pub use entry::{Age, Entry, Stamp};
pub use key::FlowKey;

use crate::{image::Lane, marks::Marks};

/// The low bits of the kernel's tick count, which wrap: compare only by subtracting.
pub type Tick = u32;

/// How long an entry that is closed or half-open must be silent before it gives way.
pub const GIVE_WAY_SECONDS: u32 = 10;

/// The map of slots' latest failed records has this many cells. Slots of different lanes may
/// share one, which can only make a change wait longer.
pub const FAILURE_CELLS: u32 = 1 << 19;

#[inline(always)]
pub fn failure_cell(lane: u32, slot: u32) -> u32 {
    // An odd multiple of the golden ratio keeps consecutive lanes far apart.
    const LANE_STEP: u32 = 324_027;
    lane.wrapping_mul(LANE_STEP).wrapping_add(slot) % FAILURE_CELLS
}

/// What tracking needs from its surroundings: maps in the kernel, or vectors in a test.
pub trait Tracker: Marks {
    fn now(&self) -> Tick;
    fn bucket(&self, index: u32) -> Option<&Bucket>;
    fn details(&self, index: u32) -> Option<&Details>;
    fn count_failed_record(&self, lane: &Lane);
    /// Restarts a slot's clock by storing all 64 bits of the time in its [`failure_cell`].
    fn restart_clock(&self, cell: u32);
}

//! The image: one map that holds all services, as blocks that name each other by offset.
//!
//! ```text
//! Header --root--> Directory --hash--> Listen { Lane } --hash--> slots --number--> Backend
//! ```
//!
//! A block is never changed while the root leads to it. The controller writes new blocks
//! beside the old ones and then stores the root, so a packet sees all of a change or none.

mod backend;
mod directory;
mod lane;
mod links;
mod list;
mod nat;
mod perfect;

pub use backend::{Backend, Exit, Number, Route};
use bytemuck::{Pod, Zeroable};
pub use directory::{AddressInfo, Directory, Listen, ListenKey};
pub use lane::{Extras, Lane, Slot};
pub use links::{Inlet, LinkDirectory, Owned, Tag};
pub use list::{List, Span};
pub use nat::{NatDirectory, NatTarget, ReturnRoute, Source};
pub use perfect::PerfectHash;

use crate::{hash::FlowHash, tracking::Tick};

pub const MAGIC: u64 = u64::from_le_bytes(*b"turnout\0");
/// Raised whenever the meaning of any pinned byte changes.
pub const LAYOUT_VERSION: u64 = 1;

/// Blocks start at multiples of this, and nothing read at once is larger.
pub const BLOCK_ALIGN: u64 = 256;
/// An image up to this size is one value of its map: a power of two and one more block long, so that
/// masking an offset proves it to be in bounds. A larger one has values of this size, since the
/// verifier refuses offsets from 512 MiB on, a field's included.
pub const PAGE: u64 = 1 << 28;
/// In such an image, all but what is read as [far](Image::far) lies below this offset.
pub const NEAR: u64 = PAGE / 2;

/// The offset of a cache line, in half the room.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Line(u32);

impl Line {
    pub const SIZE: u64 = 64;

    pub fn at(offset: u64) -> Self {
        debug_assert!(offset.is_multiple_of(Self::SIZE));
        Self((offset / Self::SIZE) as u32)
    }

    #[inline(always)]
    pub fn offset(self) -> u64 {
        u64::from(self.0) * Self::SIZE
    }
}

/// Lies at offset 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// This and `version` keep their place in every layout.
    pub magic: u64,
    pub version: u64,
    /// The offset of the [`Directory`] in force.
    pub root: u64,
    /// For each [`Table`]: 0, or the tick until which it is being copied to another. Its entries
    /// are then followed, but not made or erased.
    pub frozen_until: [u64; 2],
    /// The flow table's buckets, less one.
    pub bucket_mask: u32,
    /// The same for the NAT table's sets, and for its index's buckets.
    pub set_mask: u32,
    pub index_mask: u32,
    /// Ticks in a second.
    pub hz: u32,
    pub flow_hash: FlowHash,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Table {
    Tracked,
    Nat,
}

impl Header {
    /// The longest that a freeze lasts unless it is renewed, so that a controller that is killed
    /// leaves none behind.
    pub const FREEZE_SECONDS: u32 = 2;

    #[inline(always)]
    pub fn is_frozen(&self, table: Table, now: Tick) -> bool {
        let until = self.frozen_until[table as usize];
        until != 0 && (until as Tick).wrapping_sub(now) <= Self::FREEZE_SECONDS * self.hz
    }
}

/// Checked reads of an image.
pub trait Image: Copy {
    fn at<T: Pod>(&self, offset: u64) -> Option<&T>;

    /// For slots and cycles, the only things that can be too many for the first page.
    #[inline(always)]
    fn far<T: Pod>(&self, offset: u64) -> Option<T> {
        self.at(offset).copied()
    }

    /// Reads the root once, so that a packet follows a single version.
    fn root(&self) -> Option<u64>;

    #[inline(always)]
    fn header(&self) -> Option<&Header> {
        self.at(0)
    }

    #[inline(always)]
    fn directory(&self) -> Option<&Directory> {
        self.at(self.root()?)
    }
}

impl Image for &[u8] {
    #[inline]
    fn at<T: Pod>(&self, offset: u64) -> Option<&T> {
        let bytes = self.get(usize::try_from(offset).ok()?..)?.get(..size_of::<T>())?;
        bytemuck::try_from_bytes(bytes).ok()
    }

    fn root(&self) -> Option<u64> {
        Some(self.header()?.root)
    }
}

//! The image: one map that holds all services, as blocks that name each other by offset.
//!
//! ```text
//! Header --root--> Directory --hash--> Listen { Lane } --table--> slots --number--> Backend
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

/// Blocks start at multiples of this, and nothing read at once is larger. So no read crosses
/// a [`PAGE`].
pub const BLOCK_ALIGN: u64 = 256;
/// The element size of an image that is too large for [`MAX_FLAT_SIZE`].
pub const PAGE: usize = 4096;
/// A flat image is a power of two and one more page long, so that masking an offset proves it to
/// be in bounds. The verifier refuses offsets from 512 MiB on, and later kernels count a field's in.
pub const MAX_FLAT_SIZE: u64 = 1 << 28;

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

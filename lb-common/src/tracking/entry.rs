//! An entry is one word, so that it changes in one step.
//!
//! ```text
//! 63      32 31     27 26     16 15        14 13      0
//! |   tag   |  flags  |  stamp  | generation |  number |
//! ```

use super::Tick;
use crate::{flow::Segment, image::Number};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry(pub u64);

const PRESENT: u64 = 1 << 31;
/// Its details are still being written.
const BUSY: u64 = 1 << 30;
/// It has seen FIN, RST or nothing but SYNs, and so may give way.
const WEAK: u64 = 1 << 29;
const CLOSED: u64 = 1 << 28;
const BY_SYN: u64 = 1 << 27;
const PROGRESS: u64 = WEAK | CLOSED | BY_SYN;
const STAMP: u64 = 0x7ff << 16;

impl Entry {
    pub const EMPTY: Self = Self(0);
    pub const GENERATIONS: u8 = 4;

    /// The entry that `segment` makes for a flow that has none.
    #[inline(always)]
    pub fn new(tag: u32, number: Number, generation: u8, segment: Segment, stamp: Stamp) -> Self {
        let state = match segment {
            Segment::Syn => WEAK | BY_SYN,
            Segment::Close => WEAK | CLOSED,
            Segment::Data | Segment::Datagram => 0,
        };
        let backend = number.with_generation(generation);
        Self(u64::from(tag) << 32 | PRESENT | state | stamp.0 | backend)
    }

    /// This entry after `segment` has followed it.
    #[inline(always)]
    pub fn after(self, segment: Segment, stamp: Stamp) -> Self {
        let word = self.0 & !STAMP | stamp.0;
        Self(match segment {
            Segment::Close => word | WEAK | CLOSED,
            Segment::Syn => word & !CLOSED,
            Segment::Data if !self.is_closed() => word & !WEAK,
            _ => word,
        })
    }

    #[inline(always)]
    pub fn has_tag(self, tag: u32) -> bool {
        self.0 >> 31 == u64::from(tag) << 1 | 1
    }

    /// Whether it is established and was renewed in this epoch, so a packet need write nothing.
    #[inline(always)]
    pub fn is_fresh(self, stamp: Stamp) -> bool {
        self.0 & (WEAK | STAMP) == stamp.0
    }

    #[inline(always)]
    pub fn number(self) -> Number {
        Number::from_low_bits(self.0 as u32)
    }

    #[inline(always)]
    pub fn generation(self) -> u8 {
        Number::generation_in(self.0)
    }

    #[inline(always)]
    pub fn is_present(self) -> bool {
        self.0 & PRESENT != 0
    }

    #[inline(always)]
    pub fn is_busy(self) -> bool {
        self.0 & BUSY != 0
    }

    #[inline(always)]
    pub fn is_closed(self) -> bool {
        self.0 & CLOSED != 0
    }

    /// Whether it counts towards its backend's load.
    #[inline(always)]
    pub fn is_live(self) -> bool {
        self.0 & (PRESENT | CLOSED) == PRESENT
    }

    pub fn is_by_syn(self) -> bool {
        self.0 & BY_SYN != 0
    }

    /// The flags that peers exchange. Their order is part of the wire format.
    pub fn progress(self) -> u8 {
        ((self.0 & PROGRESS) >> PROGRESS.trailing_zeros()) as u8
    }

    #[must_use]
    pub fn with_progress(self, progress: u8) -> Self {
        Self(self.0 & !PROGRESS | u64::from(progress) << PROGRESS.trailing_zeros() & PROGRESS)
    }

    #[must_use]
    pub fn closed(self) -> Self {
        Self(self.0 | WEAK | CLOSED)
    }

    /// Whether it has seen nothing but SYNs.
    pub fn is_opening(self) -> bool {
        self.0 & (WEAK | CLOSED) == WEAK
    }

    #[inline(always)]
    pub(super) fn count_weak(entries: impl Iterator<Item = Self>) -> u32 {
        (entries.map(|entry| entry.0 & WEAK).sum::<u64>() / WEAK) as u32
    }

    #[inline(always)]
    pub(super) fn busy(self) -> Self {
        Self(self.0 | BUSY)
    }

    /// The flags as numbers, each 0 or 1, for code that must not branch.
    #[inline(always)]
    pub(super) fn bits(self) -> Bits {
        let bit = |flag: u64| (self.0 >> flag.trailing_zeros()) as u32 & 1;
        Bits {
            present: bit(PRESENT),
            busy: bit(BUSY),
            weak: bit(WEAK),
            by_syn: bit(BY_SYN),
            opening: bit(WEAK) & (bit(CLOSED) ^ 1),
        }
    }
}

pub(super) struct Bits {
    pub present: u32,
    pub busy: u32,
    pub weak: u32,
    pub by_syn: u32,
    pub opening: u32,
}

/// The epoch of an entry's last renewal: seven bits of its count, and four of its length, so
/// that a changed `idle_timeout` cannot make an old stamp look new.
#[derive(Clone, Copy)]
pub struct Stamp(u64);

impl Stamp {
    #[inline(always)]
    pub fn at(now: Tick, epoch_shift: u8) -> Self {
        let count = now.wrapping_shr(epoch_shift.into()) & 0x7f;
        Self(u64::from(count << 4 | u32::from(epoch_shift) >> 1) << 16)
    }
}

/// When an entry was last renewed, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Age {
    pub seen: Tick,
    pub life: u32,
}

impl Age {
    #[inline(always)]
    pub fn is_expired(self, now: Tick) -> bool {
        self.silent_beyond(self.life, now) != 0
    }

    /// 1 if it has been silent for more than `ticks`, or else 0. Signed, since another CPU
    /// may have seen a later time than `now`.
    #[inline(always)]
    pub(super) fn silent_beyond(self, ticks: u32, now: Tick) -> u32 {
        ticks.wrapping_sub(now.wrapping_sub(self.seen)) >> 31
    }

    #[inline(always)]
    pub(super) fn from_word(word: u64) -> Self {
        Self { seen: word as u32, life: (word >> 32) as u32 }
    }

    #[inline(always)]
    pub(super) fn to_word(self) -> u64 {
        u64::from(self.life) << 32 | u64::from(self.seen)
    }
}

//! Each backend's live connections, and how they compare for its weight.

use bytemuck::{Pod, Zeroable};

use super::{Board, Scheduler};
use crate::{
    counters::CounterId,
    image::{Image, Number},
};

/// The connections that a backend has been given, in the high half, and those that have ended.
/// Both only rise, so a sweep can tell how much happened while it counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load(pub u64);

impl Load {
    pub const OPENED: u64 = 1 << 32;
    pub const CLOSED: u64 = 1;

    #[inline(always)]
    pub fn opened(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline(always)]
    pub fn closed(self) -> u32 {
        self.0 as u32
    }

    /// Below zero if connections have ended that opened before they were counted.
    #[inline(always)]
    pub fn balance(self) -> i32 {
        self.opened().wrapping_sub(self.closed()) as i32
    }

    #[inline(always)]
    pub fn live(self) -> u32 {
        self.balance().max(0) as u32
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Weighing {
    /// What a connection adds to its score: the less, the more weight it has. 0 if it takes no
    /// new flows.
    pub stride: u32,
    /// The column whose shared word is its [`Load`]. 0 if there is no such backend.
    pub column: CounterId,
}

impl Weighing {
    /// That of the lightest backend. Scores then stay below [`Weighing::NEVER`].
    pub const LONGEST_STRIDE: u32 = 1 << 21;
    /// The score of a backend that takes no new flows.
    pub const NEVER: u64 = (1 << 48) - 1;

    #[inline(always)]
    pub(super) fn score(&self, load: Load) -> u64 {
        match self.stride {
            0 => Self::NEVER,
            stride => (u64::from(load.live()) * u64::from(stride)).min(Self::NEVER - 1),
        }
    }
}

impl<I: Image, B: Board> Scheduler<'_, I, B> {
    #[inline(always)]
    fn weighing(&self, number: Number) -> Option<&Weighing> {
        let weighing: &Weighing = self.schedule.weighings.get(self.image, number.0.into())?;
        (weighing.column.0 != 0).then_some(weighing)
    }

    #[inline(always)]
    pub(super) fn score(&self, number: Number) -> Option<u64> {
        let weighing = self.weighing(number)?;
        Some(weighing.score(Load(self.board.word(weighing.column)?.load())))
    }

    /// Does nothing unless the backend's connections are counted.
    #[inline(never)]
    pub(super) fn add(&self, number: Number, change: u64) -> Option<()> {
        let weighing = self.weighing(number)?;
        let before = self.board.word(weighing.column)?.add(change);
        self.place(number, weighing.score(Load(before.wrapping_add(change))))
    }
}

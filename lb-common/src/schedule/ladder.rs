//! Finds the least loaded backend in one cache line, however many there are.
//!
//! It is a tournament of eight at a time. A word is a score above a backend's number, so the
//! least of a line is its winner. Word `w` holds the winner of line `w + 1`, and the words after
//! those are the backends' own.
//!
//! It is the one part of the image that packets write. They take no lock, so two that finish at
//! once can leave a word behind the times, until the next change below it or the next sweep.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};

use super::{Board, Scheduler, Weighing};
use crate::{
    image::{Image, Number},
    tracking::{Bucket, CELLS},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ladder {
    pub offset: u64,
    /// 0 if there is none.
    pub lines: u64,
}

const NUMBER_BITS: u32 = Number::MAX.0.count_ones();
/// Enough for [`Number::MAX`] backends.
const MOST_LEVELS: u64 = 6;

impl Ladder {
    /// The lines that it takes for so many numbers.
    pub fn lines_for(numbers: usize) -> u64 {
        numbers.div_ceil(CELLS - 1) as u64
    }

    #[inline(always)]
    fn line<'a>(&self, board: &'a impl Board, line: u64) -> Option<&'a Bucket> {
        board.rung(self.offset.wrapping_add(line.wrapping_mul(size_of::<Bucket>() as u64)))
    }
}

impl<I: Image, B: Board> Scheduler<'_, I, B> {
    /// The least score, and whose it is.
    #[inline(always)]
    pub(super) fn least(&self) -> Option<(u64, Number)> {
        let word = winner(self.schedule.ladder.line(self.board, 0)?);
        Some((word >> NUMBER_BITS, Number::from_low_bits(word as u32)))
    }

    /// Gives a backend a new score.
    #[inline(always)]
    pub(super) fn place(&self, number: Number, score: u64) -> Option<()> {
        let ladder = &self.schedule.ladder;
        let mut index = ladder.lines.checked_sub(1)? + u64::from(number.0);
        let mut word = score << NUMBER_BITS | u64::from(number.0);
        for _ in 0..black_box(MOST_LEVELS) {
            let line = ladder.line(self.board, index / CELLS as u64)?;
            let cell = &line[index as usize % CELLS];
            if cell.load() == word {
                break;
            }
            cell.store(word);
            (index, word) = ((index / CELLS as u64).checked_sub(1)?, winner(line));
        }
        Some(())
    }

    /// Makes all of it anew from the counts. Packets may be using it.
    pub fn rebuild_ladder(&self) -> Option<()> {
        let ladder = &self.schedule.ladder;
        let first_own = ladder.lines.checked_sub(1)?;
        for index in (0..ladder.lines * CELLS as u64).rev() {
            let word = match index.checked_sub(first_own).map(|number| Number(number as u16)) {
                Some(number) => match self.score(number) {
                    Some(score) => score << NUMBER_BITS | u64::from(number.0),
                    None => Weighing::NEVER << NUMBER_BITS,
                },
                None => winner(ladder.line(self.board, index + 1)?),
            };
            ladder.line(self.board, index / CELLS as u64)?[index as usize % CELLS].store(word);
        }
        Some(())
    }
}

/// Without a branch, which would be mispredicted half the time.
#[inline(always)]
fn winner(line: &Bucket) -> u64 {
    let lesser = |a: u64, b: u64| {
        let excess = a.wrapping_sub(b);
        b.wrapping_add(excess & black_box((excess as i64 >> 63) as u64))
    };
    let pair = |first: usize| lesser(line[first].load(), line[first + 1].load());
    lesser(lesser(pair(0), pair(2)), lesser(pair(4), pair(6)))
}

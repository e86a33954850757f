//! Reading a key eight bytes at a time, in loops that the verifier can follow.

use core::{hint::black_box, ops::Range};

use super::LONGEST;
use crate::verifier::unknown;

const ONES: u64 = u64::MAX / 0xff;

/// A payload from the key's offset on.
pub trait Text: Copy {
    /// The eight bytes that end at `end`, so that none beyond the payload is read. Those before
    /// the text are arbitrary.
    fn word_before(self, end: u32) -> Option<u64>;
}

/// A copy of a text and the eight bytes before it. It is longer than those, so that a mask proves
/// a read safe.
pub type Window = [u64; 65];

impl Text for &Window {
    #[inline(always)]
    fn word_before(self, end: u32) -> Option<u64> {
        let (index, shift) = (end as usize / 8 % 64, end % 8 * 8);
        Some(self[index] >> shift | self[index + 1] << 1 << (63 - shift))
    }
}

impl Text for &[u8] {
    fn word_before(self, end: u32) -> Option<u64> {
        let bytes = self.get(end.saturating_sub(8) as usize..end as usize)?;
        let mut word = [u8::MAX; 8];
        word[8 - bytes.len()..].copy_from_slice(bytes);
        Some(u64::from_le_bytes(word))
    }
}

/// The byte that ends a scan, if any does.
#[derive(Clone, Copy)]
pub struct Stop {
    pattern: u64,
    high_bits: u64,
}

impl Stop {
    pub const NONE: Self = Self { pattern: 0, high_bits: 0 };

    #[inline(always)]
    pub fn at(byte: u8) -> Self {
        Self { pattern: ONES * u64::from(byte), high_bits: ONES << 7 }
    }

    /// The lowest of these bits is the highest of the first byte that is equal.
    #[inline(always)]
    fn hits(self, word: u64) -> u64 {
        let differences = word ^ self.pattern;
        differences.wrapping_sub(ONES) & !differences & self.high_bits
    }
}

pub struct Scanned {
    /// Where the stop stands, or else the end of the range.
    pub end: u32,
    /// After all whole words.
    pub state: u64,
    /// The bytes that make no whole word, and the bit after them.
    pub rest: u64,
    pub after: u64,
}

impl Scanned {
    #[inline(always)]
    pub fn rest_length(&self) -> u32 {
        bytes_below(self.after)
    }
}

/// Folds the words of `range` that come before the stop, from a state of zero. The range is at most
/// one byte longer than [`LONGEST`].
#[inline(always)]
pub fn scan(
    text: impl Text,
    range: Range<u32>,
    stop: Stop,
    step: impl Fn(u64, u64) -> u64,
) -> Option<Scanned> {
    let (mut at, mut state, mut word, mut hits) = (range.start, 0, 0, 0);
    // What the verifier learns of this in each round then ends with the loop.
    let limit = unknown(range.end);
    for _ in 0..black_box(u64::from(LONGEST) / 8) {
        let next = at.wrapping_add(8);
        if next > limit {
            break;
        }
        word = text.word_before(next)?;
        hits = stop.hits(word);
        if hits != 0 {
            break;
        }
        (at, state) = (next, step(state, word));
    }
    let at = unknown(at);
    if hits == 0 {
        let (end, bits) = (unknown(range.end), range.end.wrapping_sub(at) % 8 * 8);
        word = text.word_before(end)? >> 1 >> (63 - bits);
        hits = stop.hits(word) | 0x80 << bits;
    }
    let after = (hits & hits.wrapping_neg()) >> 7;
    let end = at.wrapping_add(bytes_below(after));
    Some(Scanned { end, state, rest: word & after.wrapping_sub(1), after })
}

/// `bit` is the lowest of a byte. BPF cannot count bits.
#[inline(always)]
fn bytes_below(bit: u64) -> u32 {
    (bit.wrapping_mul(0x0001_0203_0405_0607) >> 56) as u32 % 8
}

//! Finding, making and erasing entries, safely against other CPUs that do the same.

use core::{hint::black_box, mem::offset_of};

use super::{Age, Entry, FlowKey, Tick};
use crate::{flow::Flow, image::Header, marks::Position, shared::Shared};

pub const CELLS: usize = 8;
/// Entries made by SYNs may take this many cells of a bucket, and so may all others. A flood
/// of either kind leaves room for the other.
const SHARE: u32 = CELLS as u32 * 3 / 4;

/// Eight [`Entry`] words: one cache line.
pub type Bucket = [Shared; CELLS];
/// A cache line of [`Age`] words, then the eight keys.
pub type Details = [Shared; CELLS * (1 + FlowKey::WORDS)];

/// Where a flow's entry belongs.
#[derive(Clone, Copy)]
pub struct Place {
    pub bucket: u32,
    /// The cell that is tried first, so that most lookups end at once.
    pub home: u32,
    pub tag: u32,
}

impl Place {
    #[inline(always)]
    pub fn of(flow: &Flow, lane: u32, header: &Header, bucket_mask: u32) -> Self {
        let (place, tag) = header.flow_hash.of(flow, lane);
        let cells = CELLS as u32;
        Self { bucket: (place / cells) & bucket_mask, home: place % cells, tag }
    }

    /// The first entry with this tag, and its cell.
    #[inline(always)]
    pub fn find(&self, bucket: &Bucket) -> Option<(usize, Entry)> {
        for step in 0..CELLS {
            let index = (self.home as usize + step) % CELLS;
            let entry = Entry(bucket[index].load());
            if entry.has_tag(self.tag) {
                return Some((index, entry));
            }
        }
        None
    }

    /// Reads the lines that a write most likely needs, so that the processor waits for all at once.
    #[inline(always)]
    pub fn fetch_details(&self, bucket: &Bucket, details: &Details) {
        // Nothing is written in a flood. The processor guesses this branch without the bucket, but
        // only gets as far if little else waits for that, so `is_flooded` would be too long.
        if Entry::count_weak(bucket.iter().map(|word| Entry(word.load()))) >= SHARE {
            return;
        }
        let key = CELLS + self.home as usize % CELLS * FlowKey::WORDS;
        for word in [0, key, key + FlowKey::WORDS - 1] {
            details[word].load();
        }
    }

    /// A cell that `new` may take: a free one if its kind has room, or else one whose entry
    /// gives way.
    #[inline(always)]
    pub fn vacancy<'a>(
        &self,
        bucket: &'a Bucket,
        details: &'a Details,
        new: Entry,
        give_way_ticks: u32,
        now: Tick,
    ) -> Option<Cell<'a>> {
        // Bit sets by step from home. Branches here would multiply the verifier's paths.
        let (mut free, mut yielding, mut same_kind, mut taken) = (0, 0, 0, 0);
        // Unrolled, the loop would need more stack than a program has.
        for step in 0..black_box(CELLS) {
            let cell = Cell::new(bucket, details, self.home as usize + step);
            let (bits, age) = (cell.entry.bits(), cell.age());
            let live = bits.present & (bits.busy | age.silent_beyond(age.life, now) ^ 1);
            let same = live & (bits.by_syn ^ new.bits().by_syn ^ 1);
            let silent = age.silent_beyond(give_way_ticks, now) & (bits.busy ^ 1);
            free |= (live ^ 1) << step;
            yielding |= (live & bits.weak & silent) << step;
            same_kind |= same << step;
            taken += same;
        }
        let candidates = match (taken < SHARE, free) {
            (true, 0) => yielding,
            (true, _) => free,
            (false, _) => yielding & same_kind,
        };
        if candidates == 0 {
            return None;
        }
        let cell = Cell::new(bucket, details, self.home as usize + lowest_bit(candidates));
        // Another CPU may have taken it since, so judge what will be replaced.
        let (bits, age) = (cell.entry.bits(), cell.age());
        let spent =
            age.silent_beyond(age.life, now) | bits.weak & age.silent_beyond(give_way_ticks, now);
        (bits.present == 0 || spent & (bits.busy ^ 1) != 0).then_some(cell)
    }

    /// An empty cell, whatever the bucket holds of each kind.
    pub fn empty_cell<'a>(&self, bucket: &'a Bucket, details: &'a Details) -> Option<Cell<'a>> {
        (0..CELLS)
            .map(|step| Cell::new(bucket, details, self.home as usize + step))
            .find(|cell| !cell.entry.is_present())
    }
}

/// Whether connections that never opened have all the cells that SYNs may take.
#[inline(always)]
pub fn is_flooded(bucket: &Bucket) -> bool {
    bucket.iter().map(|word| Entry(word.load()).bits().opening).sum::<u32>() >= SHARE
}

/// The position of the lowest set bit of a byte, by a de Bruijn sequence: BPF cannot count bits.
#[inline(always)]
pub(crate) fn lowest_bit(bits: u32) -> usize {
    const DE_BRUIJN: u32 = 0x17;
    const POSITIONS: u32 = 0x5637_4210;
    let window = (black_box(bits & bits.wrapping_neg()) * DE_BRUIJN) >> 5 & 7;
    (POSITIONS >> (window * 4) & 7) as usize
}

/// One cell, and the entry that it held when it was read. Every write fails if that has changed.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    bucket: &'a Bucket,
    details: &'a Details,
    index: usize,
    pub entry: Entry,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    pub fn new(bucket: &'a Bucket, details: &'a Details, index: usize) -> Self {
        let index = index % CELLS;
        Self { bucket, details, index, entry: Entry(bucket[index].load()) }
    }

    /// `bucket` is the one that it lies in.
    #[inline(always)]
    pub fn position(&self, bucket: u32) -> Position {
        Position::of_cell(bucket, self.index)
    }

    #[inline(always)]
    pub fn age(&self) -> Age {
        Age::from_word(self.details[self.index].load())
    }

    #[inline(always)]
    fn key_word(&self, word: usize) -> &Shared {
        &self.details[CELLS + self.index % CELLS * FlowKey::WORDS + word]
    }

    #[inline]
    pub fn key(&self) -> FlowKey {
        let words: [u64; FlowKey::WORDS] = core::array::from_fn(|word| self.key_word(word).load());
        bytemuck::must_cast(words)
    }

    /// The first word of the key, which is all that a sweep needs.
    #[inline(always)]
    pub fn lane_and_slot(&self) -> (u32, u32) {
        const { assert!(offset_of!(FlowKey, lane) == 0 && offset_of!(FlowKey, slot) == 4) };
        let word = self.key_word(0).load();
        (word as u32, (word >> 32) as u32)
    }

    #[inline(always)]
    pub fn holds(&self, key: &FlowKey) -> bool {
        let mut difference = 0;
        for word in 0..FlowKey::WORDS {
            difference |= self.key_word(word).load() ^ key.words()[word];
        }
        difference == 0
    }

    /// Makes `entry` the cell's. It is marked busy meanwhile, so that nobody judges it by the
    /// details of the flow before.
    #[inline(always)]
    pub fn record(&self, entry: Entry, key: &FlowKey, age: Age) -> bool {
        let word = &self.bucket[self.index];
        if !word.replace(self.entry.0, entry.busy().0) {
            return false;
        }
        self.details[self.index].store(age.to_word());
        for word in 0..FlowKey::WORDS {
            self.key_word(word).store(key.words()[word]);
        }
        word.replace(entry.busy().0, entry.0)
    }

    /// Returns whether that changed the entry.
    #[inline(always)]
    pub fn renew(&self, entry: Entry, age: Age) -> bool {
        self.details[self.index].store(age.to_word());
        entry != self.entry && self.replace(entry)
    }

    #[inline(always)]
    pub fn replace(&self, entry: Entry) -> bool {
        self.bucket[self.index].replace(self.entry.0, entry.0)
    }

    /// With the entry that it holds now.
    #[inline(always)]
    pub fn again(&self) -> Self {
        Self::new(self.bucket, self.details, self.index)
    }

    #[inline(always)]
    pub fn erase(&self) -> bool {
        self.replace(Entry::EMPTY)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    pub(crate) fn lowest_bit_counts_trailing_zeros() {
        for bits in 1..=255_u32 {
            assert_eq!(super::lowest_bit(bits), bits.trailing_zeros() as usize);
        }
    }
}

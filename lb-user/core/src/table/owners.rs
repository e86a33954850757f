//! A table at rest. Tables are most of the controller's memory, and few need two bytes a slot.

use std::{
    ops::{Index, Range},
    sync::Arc,
};

use lb_common::image::Number;

/// Each slot's backend. Clones share their memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Owners(Arc<Packed>);

/// As narrow as it can be, so equal tables have one form.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Packed {
    Bytes(Box<[u8]>),
    Words(Box<[u16]>),
}

impl Default for Packed {
    fn default() -> Self {
        Self::Bytes(Box::default())
    }
}

impl Owners {
    pub fn len(&self) -> usize {
        let (bytes, words) = self.parts();
        bytes.len() + words.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, slot: usize) -> Option<Number> {
        (slot < self.len()).then(|| self[slot])
    }

    pub fn iter(&self) -> impl Iterator<Item = Number> + Clone {
        let (bytes, words) = self.parts();
        bytes.iter().map(|byte| Number((*byte).into())).chain(words.iter().copied())
    }

    pub fn to_vec(&self) -> Vec<Number> {
        match self.parts() {
            (bytes, []) => bytes.iter().map(|byte| Number((*byte).into())).collect(),
            (_, words) => words.to_vec(),
        }
    }

    /// In `1 << shift` bits each, the first lowest. The last word holds what is left over, if anything.
    pub fn packed(&self, shift: u8) -> Vec<u32> {
        fn by_shift<T: Copy + Into<u32>>(table: &[T], shift: u8) -> Vec<u32> {
            let packers = [
                pack::<T, 32>,
                pack::<T, 16>,
                pack::<T, 8>,
                pack::<T, 4>,
                pack::<T, 2>,
                pack::<T, 1>,
            ];
            packers[usize::from(shift)](table)
        }
        match &*self.0 {
            Packed::Bytes(bytes) => by_shift(bytes, shift),
            Packed::Words(words) => by_shift(words, shift),
        }
    }

    /// In order, the slots that have another owner in `other`.
    pub fn differences(&self, other: &Self) -> Vec<usize> {
        fn between<T: PartialEq>(one: &[T], other: &[T]) -> Vec<usize> {
            const RUN: usize = 16;
            let (runs, other_runs) = (one.as_chunks::<RUN>().0, other.as_chunks::<RUN>().0);
            let mut slots = Vec::new();
            let mut compare =
                |run: Range<usize>| slots.extend(run.filter(|n| one[*n] != other[*n]));
            // Most changes move few slots, and a run is compared in one instruction.
            let pairs = runs.iter().zip(other_runs).enumerate().filter(|(_, (a, b))| a != b);
            pairs.for_each(|(nth, _)| compare(nth * RUN..(nth + 1) * RUN));
            let length = one.len().min(other.len());
            compare(length / RUN * RUN..length);
            slots
        }
        match (&*self.0, &*other.0) {
            _ if self == other => Vec::new(),
            (Packed::Bytes(one), Packed::Bytes(other)) => between(one, other),
            _ => between(&self.to_vec(), &other.to_vec()),
        }
    }

    /// One of them is empty.
    fn parts(&self) -> (&[u8], &[Number]) {
        match &*self.0 {
            Packed::Bytes(bytes) => (bytes, &[]),
            Packed::Words(words) => (&[], bytemuck::cast_slice(words)),
        }
    }
}

/// `N` slots to a word.
fn pack<T: Copy + Into<u32>, const N: usize>(table: &[T]) -> Vec<u32> {
    let word = |slots: &[T]| {
        let placed = slots.iter().enumerate().map(|(nth, it)| (*it).into() << (nth * 32 / N));
        placed.fold(0, |word, slot| word | slot)
    };
    let (whole, rest) = table.as_chunks::<N>();
    whole.iter().map(|slots| word(slots)).chain([word(rest)]).collect()
}

impl From<Vec<Number>> for Owners {
    fn from(table: Vec<Number>) -> Self {
        let numbers = table.iter().map(|number| number.0);
        Self(Arc::new(match numbers.clone().fold(0, |all, number| all | number) {
            ..=0xff => Packed::Bytes(numbers.map(|number| number as u8).collect()),
            _ => Packed::Words(numbers.collect()),
        }))
    }
}

impl FromIterator<Number> for Owners {
    fn from_iter<I: IntoIterator<Item = Number>>(numbers: I) -> Self {
        Vec::from_iter(numbers).into()
    }
}

impl Index<usize> for Owners {
    type Output = Number;

    fn index(&self, slot: usize) -> &Number {
        /// What a reference to a byte's number can point at.
        static WIDENED: [Number; 256] = {
            let (mut numbers, mut byte) = ([Number::NONE; 256], 0);
            while byte < numbers.len() {
                numbers[byte] = Number(byte as u16);
                byte += 1;
            }
            numbers
        };
        match self.parts() {
            (bytes, []) => &WIDENED[usize::from(bytes[slot])],
            (_, words) => &words[slot],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_of_either_width_read_back_and_compare() {
        let tables = [[0, 7, 255], [0, 8, 255], [0, 7, 256], [u16::MAX, 7, 256]];
        let tables = tables.map(|table| table.map(Number).repeat(11));
        for (one, other) in tables.iter().flat_map(|one| tables.iter().map(move |it| (one, it))) {
            let (packed, other_packed) = (Owners::from(one.clone()), Owners::from(other.clone()));
            assert_eq!(&packed.to_vec(), one);
            assert_eq!((packed[2], packed.get(1), packed.get(33)), (one[2], Some(one[1]), None));
            let differences: Vec<_> = (0..33).filter(|slot| one[*slot] != other[*slot]).collect();
            assert_eq!(packed.differences(&other_packed), differences);
            assert_eq!(packed == other_packed, one == other);
        }
    }
}

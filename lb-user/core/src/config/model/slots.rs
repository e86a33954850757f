//! Redis Cluster's slots, as a backend has them.

use std::{fmt, ops::RangeInclusive};

/// A set of slots, as ranges that are in order and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slots(Vec<RangeInclusive<u16>>);

impl Slots {
    pub fn iter(&self) -> impl Iterator<Item = u16> {
        self.0.iter().cloned().flatten()
    }

    pub fn first(&self) -> Option<u16> {
        self.iter().next()
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn of_ranges(mut ranges: Vec<RangeInclusive<u16>>) -> Self {
        ranges.sort_by_key(|range| *range.start());
        ranges.dedup_by(|next, run| {
            let touches = *next.start() <= run.end() + 1;
            if touches {
                *run = *run.start()..=*run.end().max(next.end());
            }
            touches
        });
        Self(ranges)
    }
}

impl FromIterator<u16> for Slots {
    fn from_iter<I: IntoIterator<Item = u16>>(slots: I) -> Self {
        Self::of_ranges(slots.into_iter().map(|slot| slot..=slot).collect())
    }
}

/// As the file has it.
impl fmt::Display for Slots {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ranges = self.0.iter().map(|range| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(", "))
    }
}

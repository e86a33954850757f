//! Finds a record by its outside flow. A link may lie in either of two buckets, and the index
//! has two cells for each record, so it has room whenever the table has.

use super::{Found, NatTable};
use crate::{
    flow::Flow,
    image::{Header, Number},
    tracking::{Bucket, CELLS, Place, lowest_bit},
};

/// A cell of the index, and what it held: a tag above [`Link::PRESENT`] and a record's index.
#[derive(Clone, Copy)]
pub struct Link {
    position: u32,
    word: u64,
}

impl Link {
    /// Where [`Place::find`] looks for it.
    const PRESENT: u64 = 1 << 31;

    /// The record's link, unless its flow has since been linked to a newer record.
    #[inline(always)]
    pub fn of(table: &impl NatTable, found: &Found) -> Option<Self> {
        let position = found.record.link.load();
        let word = table.index(position / CELLS as u32)?[position as usize % CELLS].load();
        (word as u32 == Self::PRESENT as u32 | found.index).then_some(Self { position, word })
    }

    #[inline(always)]
    pub fn erase(&self, table: &impl NatTable) {
        if let Some(bucket) = table.index(self.position / CELLS as u32) {
            bucket[self.position as usize % CELLS].replace(self.word, 0);
        }
    }
}

/// Where an outside flow's link may be.
#[derive(Clone, Copy)]
pub struct Links {
    place: Place,
    second: u32,
}

impl Links {
    /// `branch` is the backend, in a lane where each has a flow of its own with the same client.
    #[inline(always)]
    pub fn of(outside: &Flow, lane: u32, branch: Number, header: &Header) -> Self {
        let place = Place::of(outside, lane ^ u32::from(branch.0) << 18, header, header.index_mask);
        Self { place, second: (place.bucket ^ (place.tag | 1)) & header.index_mask }
    }

    #[inline(always)]
    pub fn find<'a>(
        &self,
        table: &'a impl NatTable,
        outside: &Flow,
        lane: u32,
    ) -> Option<Found<'a>> {
        let link =
            self.find_in(table, self.place.bucket).or_else(|| self.find_in(table, self.second))?;
        let found = Found::at(table, (link.word & (Link::PRESENT - 1)) as u32)?;
        if found.state.is_busy() {
            return None;
        }
        if !found.state.is_present() || found.record.link.load() != link.position {
            // Whoever freed the record did not get as far as its link, which would hide a new one.
            link.erase(table);
            return None;
        }
        (found.record.lane.load() == lane && found.outside(table)?.is(outside)).then_some(found)
    }

    #[inline(always)]
    fn find_in(&self, table: &impl NatTable, bucket: u32) -> Option<Link> {
        let (cell, entry) = self.place.find(table.index(bucket)?)?;
        Some(Link { position: bucket * CELLS as u32 + cell as u32, word: entry.0 })
    }

    /// Links the flow to `found`, which must be busy or in no one else's reach.
    #[inline(always)]
    pub fn insert(&self, table: &impl NatTable, found: &Found) -> Option<()> {
        // Staying in the first bucket while it has room spares most lookups the second.
        const ROOMY: u32 = 4;
        let (mut index, mut bucket) = (self.place.bucket, table.index(self.place.bucket)?);
        let (mut empty, count) = self.empty_cells(bucket);
        if count < ROOMY {
            let second = table.index(self.second)?;
            let (second_empty, second_count) = self.empty_cells(second);
            if second_count > count {
                (index, bucket, empty) = (self.second, second, second_empty);
            }
        }
        let cell = (self.place.home as usize + lowest_bit(empty)) % CELLS;
        found.record.link.store(index * CELLS as u32 + cell as u32);
        let word = u64::from(self.place.tag) << 32 | Link::PRESENT | u64::from(found.index);
        bucket[cell].replace(0, word).then_some(())
    }

    /// A bit for each, by step from home, and their number.
    #[inline(always)]
    fn empty_cells(&self, bucket: &Bucket) -> (u32, u32) {
        let (mut empty, mut count) = (0, 0);
        for step in 0..core::hint::black_box(CELLS) {
            let is_empty = !(bucket[(self.place.home as usize + step) % CELLS].load() as u32) >> 31;
            empty |= is_empty << step;
            count += is_empty;
        }
        (empty, count)
    }
}

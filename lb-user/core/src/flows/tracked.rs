//! The controller's view of the table in which moving slots record their flows.

use std::ops::Range;

use lb_common::{
    image::Header,
    tracking::{Age, Bucket, CELLS, Cell, Details, Place},
};

use crate::time::Moment;

#[derive(Clone, Copy)]
pub struct FlowTable<'a> {
    pub buckets: &'a [Bucket],
    pub details: &'a [Details],
}

impl<'a> FlowTable<'a> {
    /// The cells that hold a finished entry.
    pub(crate) fn entries(self, buckets: Range<usize>) -> impl Iterator<Item = Cell<'a>> {
        (self.buckets[buckets.clone()].iter().zip(&self.details[buckets]))
            .filter(|(bucket, _)| bucket.iter().fold(0, |any, word| any | word.load()) != 0)
            .flat_map(|(bucket, details)| (0..CELLS).map(|index| Cell::new(bucket, details, index)))
            .filter(|cell| cell.entry.is_present() && !cell.entry.is_busy())
    }

    pub(super) fn to_copy(
        self,
        buckets: Range<usize>,
        now: Moment,
        wanted: impl Fn(u32) -> bool,
    ) -> impl Iterator<Item = Cell<'a>> {
        let live = self.entries(buckets).filter(move |cell| !cell.age().is_expired(now.tick()));
        live.filter(move |cell| wanted(cell.lane_and_slot().0))
    }

    /// Copies the live entries of `wanted` lanes from this frozen table into an empty one, which `header`
    /// describes. Returns how many did not fit, which is none unless that is smaller.
    pub fn copy_to(
        self,
        to: FlowTable,
        header: &Header,
        now: Moment,
        wanted: impl Fn(u32) -> bool,
    ) -> usize {
        let copy = |cell: &Cell| {
            let key = cell.key();
            let place = Place::of(&key.flow(), key.lane, header, header.bucket_mask);
            let index = place.bucket as usize;
            // Renewals from now until the switch stay behind, so count each entry as renewed.
            let age = Age { seen: now.tick(), ..cell.age() };
            let vacant = place.empty_cell(&to.buckets[index], &to.details[index]);
            vacant.is_some_and(|vacant| vacant.record(cell.entry, &key, age))
        };
        self.to_copy(0..self.buckets.len(), now, wanted).filter(|cell| !copy(cell)).count()
    }
}

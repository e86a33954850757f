//! The tables as one packet would meet them. It gets a copy of each part that it touches, so the
//! data plane's own code can run, writes and all, and change nothing.

use std::cell::{Cell, OnceCell};

use lb_common::{
    counters::CounterId,
    image::Lane,
    marks::{MarkGroup, Marks},
    nat::{Extension, NatTable, Record},
    schedule::Board,
    shared::Shared,
    tracking::{Bucket, Details, Tick, Tracker},
};

use crate::flows::Tables;

/// More than any decision touches of one kind.
const MOST_COPIES: usize = 8;

pub(super) struct Rehearsal<'a> {
    tables: Tables<'a>,
    board: &'a dyn Board,
    buckets: Copies<Bucket>,
    details: Copies<Details>,
    records: Copies<Record>,
    index: Copies<Bucket>,
    words: Copies<Shared>,
    pub found_no_room: Cell<bool>,
    pub drew_lots: Cell<bool>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(tables: Tables<'a>, board: &'a dyn Board) -> Self {
        let (buckets, details, records, index, words) = Default::default();
        let (found_no_room, drew_lots) = Default::default();
        Self { tables, board, buckets, details, records, index, words, found_no_room, drew_lots }
    }
}

struct Copies<T>([OnceCell<(u32, T)>; MOST_COPIES]);

impl<T> Default for Copies<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Clone> Copies<T> {
    fn of(&self, index: u32, original: &T) -> Option<&T> {
        let mut copies = self.0.iter().map(|place| place.get_or_init(|| (index, original.clone())));
        copies.find(|(copied, _)| *copied == index).map(|(_, copy)| copy)
    }

    fn within(&self, index: u32, originals: &[T]) -> Option<&T> {
        self.of(index, originals.get(index as usize)?)
    }
}

impl Marks for Rehearsal<'_> {
    fn group(&self, _: u32) -> Option<&MarkGroup> {
        None
    }
}

impl Tracker for Rehearsal<'_> {
    fn now(&self) -> Tick {
        self.tables.nat.now()
    }

    fn bucket(&self, index: u32) -> Option<&Bucket> {
        self.buckets.within(index, self.tables.tracked.buckets)
    }

    fn details(&self, index: u32) -> Option<&Details> {
        self.details.within(index, self.tables.tracked.details)
    }

    fn count_failed_record(&self, _: &Lane) {
        self.found_no_room.set(true);
    }

    fn restart_clock(&self, _: u32) {}
}

impl NatTable for Rehearsal<'_> {
    fn now(&self) -> Tick {
        self.tables.nat.now()
    }

    fn record(&self, index: u32) -> Option<&Record> {
        self.records.within(index, self.tables.nat.records)
    }

    /// Only opening a flow writes to one.
    fn extension(&self, index: u32) -> Option<&Extension> {
        self.tables.nat.extensions.get(index as usize)
    }

    fn index(&self, bucket: u32) -> Option<&Bucket> {
        self.index.within(bucket, self.tables.nat.index)
    }
}

impl Board for Rehearsal<'_> {
    fn random(&self) -> u32 {
        self.drew_lots.set(true);
        self.board.random()
    }

    fn word(&self, id: CounterId) -> Option<&Shared> {
        self.words.of(id.0, self.board.word(id)?)
    }

    /// Only settling a flow writes to one.
    fn rung(&self, offset: u64) -> Option<&Bucket> {
        self.board.rung(offset)
    }
}

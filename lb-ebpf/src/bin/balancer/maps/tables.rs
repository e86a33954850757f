//! The two tables of flows, and that of fragments.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use lb_common::{
    fragments,
    image::Lane,
    marks::{MarkGroup, Marks},
    nat::{Extension, NatTable, Record},
    shared::Shared,
    tracking::{Bucket, Details, Tick, Tracker},
};

use super::{
    count, shared,
    time::{now, ticks},
};

#[btf_map(name = "buckets")]
static BUCKETS: Array<[u64; size_of::<Bucket>() / 8], 1> = Array::new();
#[btf_map(name = "details")]
static DETAILS: Array<[u64; size_of::<Details>() / 8], 1> = Array::new();
#[btf_map(name = "failures")]
static FAILURES: Array<u64, 1> = Array::new();

pub struct FlowTable;

impl Tracker for FlowTable {
    #[inline(always)]
    fn now(&self) -> Tick {
        now()
    }

    #[inline(always)]
    fn bucket(&self, index: u32) -> Option<&Bucket> {
        shared(&BUCKETS, index)
    }

    #[inline(always)]
    fn details(&self, index: u32) -> Option<&Details> {
        shared(&DETAILS, index)
    }

    #[inline(always)]
    fn count_failed_record(&self, lane: &Lane) {
        count(lane.counters.failed_records(), 0, 1);
    }

    #[inline(always)]
    fn restart_clock(&self, cell: u32) {
        if let Some(failure) = shared::<_, Shared, 1>(&FAILURES, cell) {
            failure.store(ticks());
        }
    }
}

#[btf_map(name = "records")]
static RECORDS: Array<[u64; size_of::<Record>() / 8], 1> = Array::new();
#[btf_map(name = "extensions")]
static EXTENSIONS: Array<[u64; size_of::<Extension>() / 8], 1> = Array::new();
#[btf_map(name = "index")]
static INDEX: Array<[u64; size_of::<Bucket>() / 8], 1> = Array::new();

pub struct Translations;

impl NatTable for Translations {
    #[inline(always)]
    fn now(&self) -> Tick {
        now()
    }

    #[inline(always)]
    fn record(&self, index: u32) -> Option<&Record> {
        shared(&RECORDS, index)
    }

    #[inline(always)]
    fn extension(&self, index: u32) -> Option<&Extension> {
        shared(&EXTENSIONS, index)
    }

    #[inline(always)]
    fn index(&self, bucket: u32) -> Option<&Bucket> {
        shared(&INDEX, bucket)
    }
}

#[btf_map(name = "marks")]
static MARKS: Array<[u64; size_of::<MarkGroup>() / 8], 1> = Array::new();

impl Marks for FlowTable {
    #[inline(always)]
    fn group(&self, index: u32) -> Option<&MarkGroup> {
        shared(&MARKS, index)
    }
}

impl Marks for Translations {
    #[inline(always)]
    fn group(&self, index: u32) -> Option<&MarkGroup> {
        shared(&MARKS, index)
    }
}

#[btf_map(name = "fragments")]
static FRAGMENTS: Array<[u64; 2], 1> = Array::new();

#[inline(always)]
pub fn fragment_cell(index: u32) -> Option<&'static fragments::Cell> {
    shared(&FRAGMENTS, index)
}

//! What a kernel, a network and a clock would provide, in plain memory.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    net::IpAddr,
    time::SystemTime,
};

use lb_common::{
    counters::{Counter, CounterId},
    image::Lane,
    marks::{MarkGroup, Marks},
    schedule::{Board, Load},
    shared::Shared,
    tracking::{Bucket, Details, Tick, Tracker},
};
use rustc_hash::FxHashMap;

use crate::{
    checks::{health::Health, itinerary::Routed},
    config::{At, Forward},
    flows::FlowTable,
    network::{Network, NextHop, NoPath},
    state::{
        columns::{Counts, Totals},
        facts::Facts,
    },
    sync::SlotClocks,
    table::Portion,
    time::{Hz, Moment, Now},
};

pub const HZ: Hz = Hz(10);

/// All that is outside the controller.
#[derive(Default)]
pub struct World {
    pub now: u64,
    pub down: BTreeSet<IpAddr>,
    /// What backends that are up ask for, if not their whole share.
    pub reported: FxHashMap<IpAddr, Portion>,
    pub failed_records: Cell<u64>,
    /// What each backend's counter reads.
    pub packets: u64,
    pub buckets: Vec<Bucket>,
    pub details: Vec<Details>,
    pub marks: Vec<MarkGroup>,
    pub loads: Vec<Counter>,
    /// The image's ladders, at the same offsets.
    pub(super) rungs: Vec<Bucket>,
    random: RefCell<Option<fastrand::Rng>>,
    failures: RefCell<FxHashMap<u32, u64>>,
    pub network: Network,
}

impl Marks for World {
    fn group(&self, index: u32) -> Option<&MarkGroup> {
        self.marks.group(index)
    }
}

impl SlotClocks for World {
    fn restarted(&self, cell: u32) -> Moment {
        self.failed_record(cell)
    }

    fn restart(&self, cell: u32, at: Moment) {
        self.failures.borrow_mut().insert(cell, at.0);
    }
}

impl Tracker for World {
    fn now(&self) -> Tick {
        Moment(self.now).tick()
    }

    fn bucket(&self, index: u32) -> Option<&Bucket> {
        self.buckets.get(index as usize)
    }

    fn details(&self, index: u32) -> Option<&Details> {
        self.details.get(index as usize)
    }

    fn count_failed_record(&self, _: &Lane) {
        self.failed_records.update(|count| count + 1);
    }

    fn restart_clock(&self, cell: u32) {
        self.restart(cell, Moment(self.now));
    }
}

impl Facts for World {
    fn health(&self, backend: IpAddr, _: &[Routed]) -> Option<Health> {
        let up = self.reported.get(&backend).copied().map_or(Health::Up, Health::Loaded);
        Some(if self.down.contains(&backend) { Health::Down("off".into()) } else { up })
    }

    fn next_hop(&self, backend: IpAddr, _: Forward, _: &[At<String>]) -> Result<NextHop, NoPath> {
        Ok(NextHop {
            to: [2; 6],
            from: [4; 6],
            egress: None,
            vlan: None,
            mtu: 1480,
            source: Some(backend),
        })
    }

    fn network(&self) -> &Network {
        &self.network
    }

    fn failed_record(&self, cell: u32) -> Moment {
        Moment(self.failures.borrow().get(&cell).copied().unwrap_or(0))
    }
}

impl Counts for World {
    fn forwarded(&self, _: CounterId) -> Totals {
        Totals { packets: self.packets, bytes: 0 }
    }

    fn events(&self, _: CounterId) -> u64 {
        self.failed_records.get()
    }

    fn connections(&self, id: CounterId) -> u32 {
        self.word(id).map_or(0, |word| Load(word.load()).live())
    }

    fn all_forwarded(&self) -> u64 {
        self.packets
    }
}

impl Board for World {
    fn random(&self) -> u32 {
        self.random.borrow_mut().get_or_insert_with(|| fastrand::Rng::with_seed(self.now)).u32(..)
    }

    fn word(&self, id: CounterId) -> Option<&Shared> {
        Some(&self.loads[id.0 as usize][0])
    }

    fn rung(&self, offset: u64) -> Option<&Bucket> {
        Some(&self.rungs[offset as usize / size_of::<Bucket>()])
    }
}

impl World {
    pub fn flows(&self) -> FlowTable<'_> {
        FlowTable { buckets: &self.buckets, details: &self.details }
    }

    pub fn moment(&self) -> Now {
        Now { moment: Moment(self.now), hz: HZ, wall: SystemTime::UNIX_EPOCH }
    }
}

pub fn empty<const N: usize>(count: u32) -> Vec<[Shared; N]> {
    (0..count).map(|_| std::array::from_fn(|_| Shared::default())).collect()
}

//! NAT's table in plain memory, which the simulator does without.

use lb_common::{nat::Record, tracking::Bucket};
use lb_core::{
    config::Config,
    flows::{Sizes, Tables, Translations},
    simulate::{World, empty},
};

pub struct NatTable {
    records: Vec<Record>,
    index: Vec<Bucket>,
}

impl NatTable {
    pub fn for_config(config: &Config) -> Self {
        let sizes = Sizes::of(config).nat;
        let records = (0..sizes.records).map(|_| Record::default()).collect();
        Self { records, index: empty(sizes.index_buckets()) }
    }

    pub fn tables<'a>(&'a self, world: &'a World) -> Tables<'a> {
        let (Self { records, index }, now) = (self, world.moment());
        let nat = Translations { records, extensions: &[], index, marks: &world.marks, now };
        Tables { tracked: world.flows(), nat, loads: &world.loads }
    }
}

//! The maps that one loaded program uses, pinned together in one folder.

use std::{mem::offset_of, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use bytemuck::Zeroable;
use lb_common::{
    hash::FlowHash,
    image::{Header, MAX_FLAT_SIZE, PAGE},
    shared::Shared,
    tracking::{Bucket, Details, FAILURE_CELLS},
};
use lb_core::{
    flows::{FlowTable, buckets_for},
    image::{self, Writer},
    state::Balancer,
    time::{Hz, Moment},
};

use super::{
    columns_of,
    counters::Counters,
    mapped::{Exclusive, Mapped},
    pins::MapSetDir,
};

/// As the object and the pins have them.
pub const NAMES: [&str; 5] = [IMAGE, COUNTERS, BUCKETS, DETAILS, FAILURES];
pub const IMAGE: &str = "image";
const COUNTERS: &str = "counters";
const BUCKETS: &str = "buckets";
const DETAILS: &str = "details";
const FAILURES: &str = "failures";

pub struct MapSet {
    pub dir: MapSetDir,
    pub image: Exclusive,
    pub shared: Arc<SharedMaps>,
}

/// The maps that packets write. Each passes on to the next set for as long as it fits.
pub struct SharedMaps {
    pub counters: Arc<Counters>,
    flows: Arc<[Mapped; 2]>,
    failures: Arc<Mapped>,
}

impl SharedMaps {
    pub fn flows(&self) -> FlowTable<'_> {
        FlowTable { buckets: self.flows[0].shared(), details: self.flows[1].shared() }
    }

    pub fn shares_flows_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.flows, &other.flows)
    }

    pub fn failures(&self) -> &[Shared] {
        self.failures.shared()
    }

    /// As if every moving slot had just failed to record a flow.
    pub(super) fn restart_all_clocks(&self, now: Moment) {
        self.failures().iter().for_each(|cell| cell.store(now.0));
    }

    fn for_balancer(balancer: &Balancer, before: Option<&Self>) -> Result<Self> {
        let columns = columns_of(balancer).count();
        let buckets = buckets_for(balancer.config().max_flows) as usize;
        Ok(Self {
            counters: match before {
                Some(before) if before.counters.columns() >= columns => before.counters.clone(),
                _ => Arc::new(Counters::create(columns)?),
            },
            flows: match before {
                Some(before) if before.flows().buckets.len() == buckets => before.flows.clone(),
                _ => Arc::new([
                    Mapped::create(BUCKETS, size_of::<Bucket>(), buckets)?,
                    Mapped::create(DETAILS, size_of::<Details>(), buckets)?,
                ]),
            },
            failures: match before {
                Some(before) => before.failures.clone(),
                None => {
                    Arc::new(Mapped::create(FAILURES, size_of::<Shared>(), FAILURE_CELLS as usize)?)
                }
            },
        })
    }
}

impl MapSet {
    /// A set whose image holds `balancer`. No program uses it yet.
    pub fn build(
        dir: MapSetDir,
        balancer: &Balancer,
        before: Option<&Self>,
        hz: Hz,
    ) -> Result<(Self, Writer)> {
        let shared = Arc::new(SharedMaps::for_balancer(balancer, before.map(|set| &*set.shared))?);
        shared.counters.map.pin(&dir.pin(COUNTERS))?;
        shared.flows[0].pin(&dir.pin(BUCKETS))?;
        shared.flows[1].pin(&dir.pin(DETAILS))?;
        shared.failures.pin(&dir.pin(FAILURES))?;

        let mut flow_hash = FlowHash::zeroed();
        match before {
            Some(before) => flow_hash = image::header(before.image.bytes())?.flow_hash,
            None => getrandom::fill(bytemuck::bytes_of_mut(&mut flow_hash))
                .map_err(|error| anyhow!("cannot get a secret for the flow table: {error}"))?,
        }
        // The first size is an estimate, which very long names can exceed.
        let mut size = image::size_for(balancer) as usize;
        loop {
            let mut image = Exclusive::new(match size as u64 {
                ..=MAX_FLAT_SIZE => Mapped::create(IMAGE, size + PAGE, 1)?,
                _ => Mapped::create(IMAGE, PAGE, size / PAGE + 1)?,
            });
            let buckets = shared.flows().buckets.len() as u32;
            let mut writer = Writer::format(&mut image.bytes_mut()[..size], flow_hash, buckets, hz);
            if let Ok(staged) = writer.stage(image.bytes_mut(), balancer) {
                image.pin(&dir.pin(IMAGE))?;
                let mut set = Self { dir, image, shared };
                set.set_root(staged.root);
                return Ok((set, writer));
            }
            size *= 2;
        }
    }

    /// Refuses maps of another layout.
    pub fn open(dir: &MapSetDir) -> Result<Self> {
        let open = |name| Mapped::open(&dir.pin(name));
        let image = Exclusive::new(open(IMAGE)?);
        let buckets = image::header(image.bytes())?.bucket_mask as usize + 1;
        let shared = SharedMaps {
            counters: Arc::new(Counters::new(open(COUNTERS)?)?),
            flows: Arc::new([open(BUCKETS)?, open(DETAILS)?]),
            failures: Arc::new(open(FAILURES)?),
        };
        let flows = shared.flows();
        let sizes = (flows.buckets.len(), flows.details.len(), shared.failures().len());
        ensure!(sizes == (buckets, buckets, FAILURE_CELLS as usize), "their sizes do not agree");
        Ok(Self { dir: dir.clone(), image, shared: Arc::new(shared) })
    }

    pub fn set_root(&mut self, root: u64) {
        self.image.publish(offset_of!(Header, root), root);
    }

    pub fn set_frozen(&mut self, frozen: bool) {
        self.image.publish(offset_of!(Header, frozen), frozen.into());
    }
}

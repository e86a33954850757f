//! The maps that one loaded program uses, pinned together in one folder.

use std::{mem::offset_of, sync::Arc};

use anyhow::{Result, anyhow, bail, ensure};
use aya::maps::{Map, MapData, RingBuf};
use bytemuck::Zeroable;
use lb_common::{
    counters::CounterId,
    fragments,
    hash::FlowHash,
    image::{BLOCK_ALIGN, Header, PAGE, Table},
    marks::MarkGroup,
    nat::{Extension, Record, WAYS},
    schedule::Board,
    shared::Shared,
    tenure::Tenure,
    tracking::{Bucket, Details, FAILURE_CELLS},
};
use lb_core::{
    flows::{FlowTable, NatSizes, Sizes, Tables, Translations},
    image::{self, Writer},
    state::Balancer,
    time::{Hz, Moment, Now},
};

use super::{
    columns_of,
    counters::Counters,
    mapped::{Exclusive, Mapped},
    pins::MapSetDir,
};
use crate::secrets::derive;

/// As the object and the pins have them.
pub const NAMES: [&str; 12] = [
    IMAGE, COUNTERS, BUCKETS, DETAILS, FAILURES, RECORDS, EXTENSIONS, INDEX, MARKS, FRAGMENTS,
    TENURE, DEFERRED,
];
pub const IMAGE: &str = "image";
pub const COUNTERS: &str = "counters";
const BUCKETS: &str = "buckets";
const DETAILS: &str = "details";
const FAILURES: &str = "failures";
const RECORDS: &str = "records";
const EXTENSIONS: &str = "extensions";
const INDEX: &str = "index";
const MARKS: &str = "marks";
const FRAGMENTS: &str = "fragments";
const TENURE: &str = "tenure";
const DEFERRED: &str = "deferred";

pub struct MapSet {
    pub dir: MapSetDir,
    pub image: Exclusive,
    pub shared: Arc<SharedMaps>,
}

/// The maps that packets write. Each passes on to the next set for as long as it fits.
pub struct SharedMaps {
    pub counters: Arc<Counters>,
    tracked: Arc<[Mapped; 2]>,
    nat: Arc<[Mapped; 3]>,
    marks: Arc<Mapped>,
    failures: Arc<Mapped>,
    pub(super) fragments: Arc<Mapped>,
    pub(super) tenure: Arc<Mapped>,
}

impl SharedMaps {
    pub fn tables(&self, now: Now) -> Tables<'_> {
        let ([buckets, details], [records, extensions, index]) = (&*self.tracked, &*self.nat);
        Tables {
            tracked: FlowTable { buckets: buckets.shared(), details: details.shared() },
            nat: Translations {
                records: records.shared(),
                extensions: extensions.shared(),
                index: index.shared(),
                marks: self.marks.shared(),
                now,
            },
            loads: self.counters.loads(),
        }
    }

    pub fn sizes(&self) -> Sizes {
        let nat = NatSizes { records: self.nat[0].values(), extensions: self.nat[1].values() };
        Sizes { buckets: self.tracked[0].values(), nat }
    }

    pub fn tables_replaced_since(&self, before: &Self) -> Vec<Table> {
        let tracked = (self.tracked[0].id != before.tracked[0].id).then_some(Table::Tracked);
        tracked
            .into_iter()
            .chain((self.nat[0].id != before.nat[0].id).then_some(Table::Nat))
            .collect()
    }

    pub(super) fn suit(&self, balancer: &Balancer) -> bool {
        let (sizes, wanted) = (self.sizes(), Sizes::of(balancer.config()));
        sizes.buckets == wanted.buckets
            && sizes.nat.suits(wanted.nat)
            && columns_of(balancer).count() <= self.counters.columns()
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
        let Sizes { buckets, mut nat } = Sizes::of(balancer.config());
        let groups = Sizes { buckets, nat }.mark_groups();
        if before.is_some_and(|before| before.sizes().nat.extensions > 1) {
            nat.extensions = nat.records;
        }
        Ok(Self {
            counters: match before {
                Some(before) if before.counters.columns() >= columns => before.counters.clone(),
                _ => {
                    let counters = Counters::create(columns)?;
                    before.inspect(|before| counters.copy_loads(&before.counters));
                    Arc::new(counters)
                }
            },
            tracked: match before {
                Some(before) if before.sizes().buckets == buckets => before.tracked.clone(),
                _ => Arc::new([
                    Mapped::of::<Bucket>(BUCKETS, buckets)?,
                    Mapped::of::<Details>(DETAILS, buckets)?,
                ]),
            },
            nat: match before {
                Some(before) if before.sizes().nat.suits(nat) => before.nat.clone(),
                _ => Arc::new([
                    Mapped::of::<Record>(RECORDS, nat.records)?,
                    Mapped::of::<Extension>(EXTENSIONS, nat.extensions)?,
                    Mapped::of::<Bucket>(INDEX, nat.index_buckets())?,
                ]),
            },
            marks: match before {
                Some(before) if before.marks.values() == groups => before.marks.clone(),
                _ => Arc::new(Mapped::of::<MarkGroup>(MARKS, groups)?),
            },
            failures: match before {
                Some(before) => before.failures.clone(),
                None => Arc::new(Mapped::of::<Shared>(FAILURES, FAILURE_CELLS)?),
            },
            tenure: match before {
                Some(before) => before.tenure.clone(),
                None => Arc::new(Mapped::of::<Tenure>(TENURE, 1)?),
            },
            fragments: match before {
                Some(before) => before.fragments.clone(),
                None => Arc::new(Mapped::of::<fragments::Cell>(FRAGMENTS, fragments::CELLS)?),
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
        let maps = [&shared.counters.map, &shared.failures, &shared.fragments]
            .into_iter()
            .chain(&*shared.tracked)
            .chain(&*shared.nat);
        for (map, name) in
            maps.zip([COUNTERS, FAILURES, FRAGMENTS, BUCKETS, DETAILS, RECORDS, EXTENSIONS, INDEX])
        {
            map.pin(&dir.pin(name))?;
        }
        shared.tenure.pin(&dir.pin(TENURE))?;
        shared.marks.pin(&dir.pin(MARKS))?;
        // Otherwise, loading the program creates and pins the ring.
        if let Some(before) = before {
            MapData::from_pin(before.dir.pin(DEFERRED))?.pin(dir.pin(DEFERRED))?;
        }

        let mut flow_hash = FlowHash::zeroed();
        match (before, &balancer.config().sync) {
            (Some(before), _) => flow_hash = image::header(before.image.bytes())?.flow_hash,
            // NAT picks ports that have room in its own table. With one secret, they do in all.
            (None, Some(sync)) => {
                derive(&sync.key, "flow table", bytemuck::bytes_of_mut(&mut flow_hash));
            }
            (None, None) => getrandom::fill(bytemuck::bytes_of_mut(&mut flow_hash))
                .map_err(|error| anyhow!("cannot get a secret for the flow table: {error}"))?,
        }
        // The first size is an estimate, which very long names can exceed.
        for size in [1, 2, 4, 8].map(|times| times * image::size_for(balancer) as usize) {
            let mut image = Exclusive::new(match size as u64 {
                ..=PAGE => Mapped::create(IMAGE, size + BLOCK_ALIGN as usize, 1)?,
                _ => Mapped::create(IMAGE, PAGE as usize, size / PAGE as usize)?,
            });
            let mut writer =
                Writer::format(&mut image.bytes_mut()[..size], flow_hash, shared.sizes(), hz);
            if let Ok(staged) = writer.stage(image.bytes_mut(), balancer) {
                image.pin(&dir.pin(IMAGE))?;
                let mut set = Self { dir, image, shared };
                set.put_in_force(&writer, staged.root);
                set.image.let_go_of_pages();
                return Ok((set, writer));
            }
        }
        bail!("the services and the routing table are too large for the image map")
    }

    /// Refuses maps of another layout.
    pub fn open(dir: &MapSetDir) -> Result<Self> {
        let open = |name| Mapped::open(&dir.pin(name));
        let image = Exclusive::new(open(IMAGE)?);
        let header = image::header(image.bytes())?;
        let shared = SharedMaps {
            counters: Arc::new(Counters::new(open(COUNTERS)?)?),
            tracked: Arc::new([open(BUCKETS)?, open(DETAILS)?]),
            nat: Arc::new([open(RECORDS)?, open(EXTENSIONS)?, open(INDEX)?]),
            marks: Arc::new(open(MARKS)?),
            failures: Arc::new(open(FAILURES)?),
            tenure: Arc::new(open(TENURE)?),
            fragments: Arc::new(open(FRAGMENTS)?),
        };
        let buckets = header.bucket_mask + 1;
        let expected =
            [buckets, buckets, (header.set_mask + 1) * WAYS, header.index_mask + 1, FAILURE_CELLS];
        let maps = [
            &shared.tracked[0],
            &shared.tracked[1],
            &shared.nat[0],
            &shared.nat[2],
            &shared.failures,
        ];
        ensure!(maps.map(Mapped::values) == expected, "their sizes do not agree");
        Ok(Self { dir: dir.clone(), image, shared: Arc::new(shared) })
    }

    /// The slow path's. It must have one reader.
    pub fn ring(&self) -> Result<RingBuf<MapData>> {
        Ok(Map::RingBuf(MapData::from_pin(self.dir.pin(DEFERRED))?).try_into()?)
    }

    /// `root` is that of the writer's last change.
    pub fn put_in_force(&mut self, writer: &Writer, root: u64) {
        writer.rebuild_ladders(self.image.bytes(), self, false);
        self.image.publish(offset_of!(Header, root), root);
    }
}

impl Board for MapSet {
    fn random(&self) -> u32 {
        fastrand::u32(..)
    }

    fn word(&self, id: CounterId) -> Option<&Shared> {
        self.shared.counters.load(id)
    }

    fn rung(&self, offset: u64) -> Option<&Bucket> {
        self.image.lines().get(offset as usize / size_of::<Bucket>())
    }
}

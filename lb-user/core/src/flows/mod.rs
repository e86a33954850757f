//! The controller's work on the tables of flows, which it does while packets use them. Slots
//! that move record in one, and NAT keeps its own.

mod lifetime;
mod list;
mod loads;
mod nat;
mod sweep;
mod tracked;

use lb_common::{counters::Counter, flow::Family, marks::Position, nat::WAYS, tracking::CELLS};
pub(crate) use lifetime::Lifetime;
pub use list::{FlowFilter, FlowList, TrackedFlow};
pub use nat::Translations;
pub use sweep::Sweep;
pub use tracked::FlowTable;

use crate::config::Config;

#[derive(Clone, Copy)]
pub struct Tables<'a> {
    pub tracked: FlowTable<'a>,
    pub nat: Translations<'a>,
    /// The counters' shared row.
    pub loads: &'a [Counter],
}

impl Tables<'_> {
    /// How many cache lines a sweep goes through.
    pub fn lines(&self) -> usize {
        self.tracked.buckets.len() + self.nat.records.len()
    }

    /// How many flows of `wanted` lanes a copy into tables of these sizes would lose.
    pub fn overflow(&self, sizes: Sizes, wanted: impl Fn(u32) -> bool) -> usize {
        let (Self { tracked, nat, .. }, ways) = (self, WAYS as usize);
        let in_bucket = |n| tracked.to_copy(n..n + 1, nat.now.moment, &wanted).count();
        let in_set = |n| {
            let flows = nat.flows(n * ways..(n + 1) * ways);
            flows.filter(|it| wanted(it.record.lane.load()) && nat.must_be_kept(it)).count()
        };
        excess(tracked.buckets.len(), sizes.buckets as usize, CELLS, in_bucket)
            + excess(nat.records.len() / ways, sizes.nat.records as usize / ways, ways, in_set)
    }
}

/// A smaller table joins the groups that lie a multiple of its size apart. Each has `room`.
fn excess(groups: usize, fewer: usize, room: usize, count: impl Fn(usize) -> usize) -> usize {
    let joined = |first| (first..groups).step_by(fewer).map(&count).sum::<usize>();
    if fewer < groups {
        (0..fewer).map(|first| joined(first).saturating_sub(room)).sum()
    } else {
        0
    }
}

/// How large the tables are. Sizes are powers of two, so that a larger table splits each bucket
/// or set, and so has room for all that it held. A table that no service needs is the least.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub buckets: u32,
    pub nat: NatSizes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NatSizes {
    pub records: u32,
    pub extensions: u32,
}

impl Sizes {
    pub fn of(config: &Config) -> Self {
        let entries = config.max_flows.next_power_of_two();
        let translated = || config.services.iter().filter(|service| service.forward.is_nat());
        let has_ipv6 = translated().any(|service| {
            let listens = service.listens.iter().map(|listen| listen.address);
            let mut addresses =
                listens.chain(service.backends.iter().map(|backend| backend.address));
            addresses.any(|address| Family::of(address) == Family::V6)
        });
        let records = if config.has_nat() { entries } else { WAYS };
        Self {
            buckets: if tracks(config) { entries / CELLS as u32 } else { 1 },
            nat: NatSizes { records, extensions: if has_ipv6 { records } else { 1 } },
        }
    }

    pub fn mark_groups(self) -> u32 {
        Position::groups_for(self.nat.records.max(self.buckets * CELLS as u32))
    }

    /// Flows that the tables in use hold between them.
    pub fn capacity(config: &Config) -> usize {
        let Self { buckets, nat } = Self::of(config);
        usize::from(tracks(config)) * buckets as usize * CELLS
            + usize::from(config.has_nat()) * nat.records as usize
    }
}

/// Whether there is any use for the flow table beside NAT's.
fn tracks(config: &Config) -> bool {
    !config.has_nat()
        || config.services.iter().any(|it| !it.forward.is_nat() || it.sticky.is_some())
}

impl NatSizes {
    /// Two cells for each record.
    pub fn index_buckets(self) -> u32 {
        2 * self.records / CELLS as u32
    }

    /// Whether a table of these sizes serves. Removed IPv6 backends may still need extensions.
    pub fn suits(self, wanted: Self) -> bool {
        self.records == wanted.records && self.extensions >= wanted.extensions
    }
}

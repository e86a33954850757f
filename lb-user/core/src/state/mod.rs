//! The balancer's state, as a value. Each event gives a new one, which shares every service
//! that it left alone, so a change that cannot be put in force is simply dropped.

mod agreed;
mod blueprint;
pub(crate) mod census;
pub mod columns;
mod digest;
mod drain;
pub mod facts;
mod lane;
mod member;
mod migration;
pub(crate) mod peer_news;
mod peers;
mod pool;
mod reload;
mod service;
mod succession;
mod surveyor;

use std::{net::IpAddr, sync::Arc};

pub use blueprint::Blueprint;
pub use census::Census;
pub use drain::{Selection, UnknownName};
pub(crate) use lane::Recording;
pub use lane::{Accord, LaneState, Unsettled};
pub use member::{Condition, Member};
pub use migration::Migration;
pub use peer_news::PeerNews;
pub use pool::{Candidate, admit};
pub use reload::{Legacy, ReloadError};
pub(crate) use reload::{breaking_key, predecessors};
use rustc_hash::{FxHashMap, FxHashSet};
pub use service::{Service, ServiceState};
pub use succession::succeed;
pub use surveyor::Surveyor;

use crate::{
    checks::health::{Health, Probe},
    config::{Config, Protocol},
    directory::links::Presence,
    network::way_back::WayBack,
    time::Now,
};
use columns::Counts;
use facts::Facts;

/// Those of 128 tables of the default size, which take some tens of milliseconds.
const SLOTS_IN_A_TURN: usize = 1 << 23;

#[derive(Clone)]
pub struct Balancer {
    pub(crate) blueprint: Arc<Blueprint>,
    /// In the blueprint's order.
    pub(crate) services: Vec<Arc<Service>>,
    pub(crate) next_lane: u32,
    pub(crate) presence: Arc<Presence>,
    pub(crate) way_back: Arc<WayBack>,
}

/// Which services a step looks at, beside those with a deadline that has passed.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// All, but no slot's clock runs out. A start or a reload may take long to come into force,
    /// and records that fail until then must still be able to prolong a move.
    Configuration,
    /// Those with a backend at one of these addresses.
    Backends(&'a FxHashSet<IpAddr>),
    Deadlines,
}

impl Scope<'_> {
    /// Whether it is looked at when its service is.
    fn covers(self, member: &Member) -> bool {
        match self {
            Self::Backends(addresses) => addresses.contains(&member.address),
            Self::All | Self::Configuration | Self::Deadlines => true,
        }
    }
}

impl Balancer {
    pub fn config(&self) -> &Config {
        &self.blueprint.config
    }

    pub fn services(&self) -> &[Arc<Service>] {
        &self.services
    }

    pub fn service(&self, name: &str) -> Option<&Arc<Service>> {
        let index = self.services.binary_search_by(|service| (*service.state.name).cmp(name));
        Some(&self.services[index.ok()?])
    }

    /// Brings health, tables, cuts and slots' clocks up to date.
    #[must_use]
    pub fn step(&self, facts: &impl Facts, now: Now, scope: Scope) -> Self {
        let mut next = self.clone();
        if matches!(scope, Scope::All | Scope::Configuration) {
            next.presence = Arc::new(Presence::new(self.config(), facts.network()));
            let way_back = WayBack::new(self.config(), facts.network());
            if way_back != *self.way_back {
                next.way_back = Arc::new(way_back);
            }
        }
        for (service, is_due) in next.services.iter_mut().zip(self.turns(now)) {
            let is_covered = match scope {
                Scope::Backends(_) => service.members().any(|(_, member)| scope.covers(member)),
                Scope::All | Scope::Configuration => true,
                Scope::Deadlines => false,
            };
            if (is_due || is_covered)
                && let Some(stepped) = service.step(self.config(), facts, now, scope)
            {
                *service = Arc::new(stepped);
            }
        }
        next
    }

    /// This step from `before`, for when it turns out that it cannot come into force at once. The
    /// clocks that it starts then start again at the next.
    #[must_use]
    pub fn delayed(mut self, before: &Self, now: Now) -> Self {
        for (service, old) in self.services.iter_mut().zip(&before.services) {
            if !Arc::ptr_eq(service, old) {
                let service = Arc::make_mut(service);
                for (lane, old) in service.state.lanes.iter_mut().zip(&old.state.lanes) {
                    if lane.await_confirmation(old) {
                        service.due = now.moment;
                    }
                }
            }
        }
        self
    }

    /// By service, whether it is due and has its turn. A slow start may fall due in all of them at
    /// once, and one switch for all would hold up verdicts and need a second image.
    fn turns(&self, now: Now) -> Vec<bool> {
        let all = self.services.iter().enumerate();
        let mut due: Vec<_> = all.filter(|(_, service)| service.due <= now.moment).collect();
        due.sort_by_key(|(_, service)| service.due);
        let (mut turns, mut slots) = (vec![false; self.services.len()], 0);
        for (index, service) in due {
            slots += service.state.table.len();
            turns[index] = service.due == Service::AT_ONCE || slots <= SLOTS_IN_A_TURN;
        }
        turns
    }

    /// Settles the slots and releases the backends that a sweep found no flows for.
    #[must_use]
    pub fn conclude(&self, census: &Census, counts: &impl Counts, now: Now) -> Self {
        let mut next = self.clone();
        for (index, service) in next.services.iter_mut().enumerate() {
            if let Some(lanes) = census.conclusive(index, service)
                && let Some(concluded) = service.conclude(lanes, counts, now)
            {
                *service = Arc::new(concluded);
            }
        }
        next
    }

    /// Whether a step or a conclusion gave this back as it was.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.blueprint, &other.blueprint)
            && self.presence == other.presence
            && Arc::ptr_eq(&self.way_back, &other.way_back)
            && self.services.iter().zip(&other.services).all(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// Whether packets may be recording flows, or something waits for a sweep.
    pub fn is_tracking(&self) -> bool {
        self.services.iter().any(|service| service.is_tracking())
    }

    /// Whether a sweep of empty tables can tell nothing new until a packet comes. Peers add
    /// entries too, and a backend that leaves may only be waiting for time to pass.
    pub fn changes_by_packets_alone(&self) -> bool {
        self.config().sync.is_none() && !self.services.iter().any(|service| service.has_leavers())
    }

    /// Whether a backend has lost its TCP connections.
    pub fn has_cut_since(&self, before: &Self) -> bool {
        self.services.iter().any(|service| {
            let old = before.service(&service.state.name).filter(|old| !Arc::ptr_eq(old, service));
            old.into_iter().flat_map(|old| old.members()).any(|(number, old)| {
                let is_cut = |member: &Member| member.is_cut(Protocol::Tcp);
                !is_cut(old) && service.state.member(number).is_some_and(is_cut)
            })
        })
    }

    /// The ids of all lanes. An entry of any other is of no use.
    pub fn lane_ids(&self) -> FxHashSet<u32> {
        let states = self.services.iter().map(|service| &service.state);
        states.flat_map(|it| it.lanes.iter().map(|lane| lane.id).chain(it.sticky_lane)).collect()
    }

    /// Adds the probes that the backends need, each with the health that it starts from.
    pub fn add_probes(&self, probes: &mut FxHashMap<Probe, Option<Health>>) {
        for service in &self.services {
            for (_, member) in service.members() {
                for (via, check) in service.setup_of(member).checks_for(member) {
                    let probe = Probe { address: member.address, check: check.into_owned(), via };
                    let start = probes.entry(probe).or_default();
                    // A backend that is up has passed every check; one that is down may have
                    // failed only another.
                    if start.is_none() || member.checked == Some(Health::Up) {
                        start.clone_from(&member.checked);
                    }
                }
            }
        }
    }

    /// Of every backend, including those that were removed and are still draining.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.services.iter().flat_map(|service| service.members()).map(|(_, m)| m.address)
    }
}

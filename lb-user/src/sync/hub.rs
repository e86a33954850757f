//! What the connections share. They all run on one thread, and none waits while it holds this.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use lb_common::image::Header;
use lb_core::{
    state::Balancer,
    sync::{Exchange, Store},
};
use tokio::sync::watch;

use super::tls::Tls;
use crate::dataplane::{Kernel, SharedMaps};

/// How many callers with the wrong key `status` names, and for how long.
const MOST_STRANGERS: usize = 16;
const STRANGER_MEMORY: Duration = Duration::from_secs(10);

/// The state in force, and its maps.
#[derive(Clone)]
pub struct InForce {
    pub balancer: Balancer,
    pub maps: Arc<SharedMaps>,
    pub header: Header,
}

/// The peers that the file and the cluster name.
#[derive(Clone, Default, PartialEq)]
pub struct Listed {
    pub peers: BTreeSet<SocketAddr>,
    pub is_complete: bool,
}

pub struct Hub {
    pub id: u64,
    pub listen: SocketAddr,
    pub tls: Tls,
    /// There may be something to report.
    pub work: watch::Sender<()>,
    /// All connections must start over, since a table that is copied misses what comes meanwhile.
    pub new_tables: watch::Sender<()>,
    /// A peer has called or hung up.
    pub callers: watch::Sender<()>,
    kernel: Arc<Kernel>,
    listed: watch::Receiver<Listed>,
    state: RefCell<State>,
    /// By connection: the callers that list this balancer, and so are its peers too.
    invitations: RefCell<BTreeMap<u64, SocketAddr>>,
    strangers: RefCell<BTreeMap<IpAddr, Instant>>,
}

struct State {
    exchange: Exchange,
    in_force: InForce,
    updates: watch::Receiver<InForce>,
}

/// Ends when it is dropped.
pub struct Subscription<'a>(&'a Hub, u64);

impl Hub {
    pub fn new(
        (listen, tls): (SocketAddr, Tls),
        kernel: Arc<Kernel>,
        mut updates: watch::Receiver<InForce>,
        listed: watch::Receiver<Listed>,
        is_cold: bool,
    ) -> Result<Self> {
        let (id, in_force) = (fastrand::u64(..), updates.borrow_and_update().clone());
        let exchange = Exchange::new(id, &in_force.balancer, is_cold, kernel.now()?);
        let state = RefCell::new(State { exchange, in_force, updates });
        let (work, new_tables, callers, invitations, strangers) = Default::default();
        Ok(Self {
            id,
            listen,
            tls,
            work,
            new_tables,
            callers,
            kernel,
            listed,
            state,
            invitations,
            strangers,
        })
    }

    /// Runs `work` on the latest state.
    pub fn with<T>(&self, work: impl FnOnce(&mut Exchange, &Store) -> T) -> Result<T> {
        let State { exchange, in_force, updates } = &mut *self.state.borrow_mut();
        let now = self.kernel.now()?;
        if updates.has_changed().unwrap_or(false) {
            let before = std::mem::replace(in_force, updates.borrow_and_update().clone());
            exchange.follow(&in_force.balancer, now);
            if !in_force.maps.tables_replaced_since(&before.maps).is_empty() {
                self.new_tables.send_replace(());
            }
            self.work.send_replace(());
        }
        let InForce { maps, header, .. } = &*in_force;
        let (tables, clocks) = (maps.tables(now), &maps.failures());
        Ok(work(exchange, &Store { tables, header, clocks, counts: &*maps.counters }))
    }

    pub fn is_tracking(&self) -> bool {
        self.state.borrow().exchange.is_tracking()
    }

    pub fn lists(&self, peer: SocketAddr) -> bool {
        self.listed.borrow().peers.contains(&peer)
    }

    pub fn peers(&self) -> Listed {
        let mut listed = self.listed.borrow().clone();
        listed.peers.extend(self.invitations.borrow().values());
        listed
    }

    pub fn subscribe(
        &self,
        number: u64,
        invitation: Option<SocketAddr>,
    ) -> Result<Subscription<'_>> {
        self.with(|exchange, store| exchange.subscribe(number, store))?;
        self.invitations.borrow_mut().extend(invitation.map(|peer| (number, peer)));
        self.callers.send_replace(());
        Ok(Subscription(self, number))
    }

    /// Notes a caller with the wrong key, and returns whether that is news.
    pub fn note_stranger(&self, address: IpAddr) -> bool {
        let known = self.strangers();
        let is_new = !known.contains(&address);
        if is_new && known.len() == MOST_STRANGERS {
            return false;
        }
        self.strangers.borrow_mut().insert(address, Instant::now());
        is_new
    }

    pub fn strangers(&self) -> Vec<IpAddr> {
        let mut strangers = self.strangers.borrow_mut();
        strangers.retain(|_, called| called.elapsed() < STRANGER_MEMORY);
        strangers.keys().copied().collect()
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let Self(hub, number) = *self;
        hub.state.borrow_mut().exchange.unsubscribe(number);
        if hub.invitations.borrow_mut().remove(&number).is_some() {
            hub.callers.send_replace(());
        }
    }
}

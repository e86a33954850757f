//! What the state is told of its `[sync]` peers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lb_common::image::Number;
use rustc_hash::FxHashMap;

use super::Accord;
use crate::{config::Endpoint, table::Owners, time::Moment};

/// All but `guests` are by lane id.
#[derive(Debug, Default)]
pub struct PeerNews {
    /// By service: all the backends that peers use and that it does not list.
    pub(crate) guests: FxHashMap<Arc<str>, Guests>,
    pub(crate) accords: FxHashMap<u32, Accord>,
    /// Slots that have been given entries.
    pub(crate) held: FxHashMap<u32, BTreeSet<u32>>,
    /// Backends that have been given entries, and take no new flows.
    pub(crate) named: FxHashMap<u32, BTreeSet<Number>>,
    /// Only for a newcomer.
    pub(crate) pasts: FxHashMap<u32, Past>,
    /// Once this is in force, the balancer can take the peers' connections.
    pub is_ready: bool,
}

impl PeerNews {
    pub(super) fn concerns(&self, lane: u32) -> bool {
        self.accords.contains_key(&lane)
            || self.held.contains_key(&lane)
            || self.named.contains_key(&lane)
            || self.pasts.contains_key(&lane)
    }
}

pub(crate) type Guests = BTreeMap<Endpoint, Guest>;

#[derive(Debug)]
pub(crate) struct Guest {
    pub name: Arc<str>,
    pub leaving: Option<Moment>,
}

/// A peer's `previous` for each slot, and when the clocks of those that are moving started.
#[derive(Debug)]
pub(crate) struct Past {
    pub keepers: Arc<Keepers>,
    pub clocks: FxHashMap<u32, Moment>,
    /// Whether it has an entry for every flow.
    pub is_complete: bool,
}

/// Where each slot sends a connection that has no entry.
#[derive(Debug, Default)]
pub(crate) struct Keepers {
    pub digest: u64,
    /// By the numbers in `slots`.
    pub backends: Vec<Option<Endpoint>>,
    pub slots: Owners,
}

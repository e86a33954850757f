//! What takes a pass over a service's whole table, remembered until the service changes.

use std::sync::{Arc, Mutex, Weak};

use rustc_hash::FxHashMap;

use super::recent::lock;
use crate::{
    parallel,
    state::{Balancer, Service},
};

pub(super) struct Summary {
    /// Keeps its address from being another service's.
    _service: Weak<Service>,
    /// By number.
    pub slots: Vec<u32>,
    pub digest: u64,
}

/// By the service's address in memory.
#[derive(Default)]
pub(super) struct Summaries(Mutex<FxHashMap<usize, Arc<Summary>>>);

impl Summaries {
    /// In the services' order.
    pub fn of(&self, balancer: &Balancer) -> Vec<Arc<Summary>> {
        let known = lock(&self.0).clone();
        let keys = || balancer.services().iter().map(|service| Arc::as_ptr(service).addr());
        let is_known = |service: &&Arc<Service>| known.contains_key(&Arc::as_ptr(service).addr());
        let new: Vec<_> = balancer.services().iter().filter(|it| !is_known(it)).collect();
        let mut new = parallel::map(&new, |service| summarise(service)).into_iter();
        let summaries: Vec<_> =
            keys().filter_map(|key| known.get(&key).cloned().or_else(|| new.next())).collect();
        *lock(&self.0) = keys().zip(summaries.iter().cloned()).collect();
        summaries
    }
}

fn summarise(service: &Arc<Service>) -> Arc<Summary> {
    let mut slots = vec![0; service.state.members.len()];
    service.state.table.iter().for_each(|owner| slots[owner.index()] += 1);
    Arc::new(Summary { _service: Arc::downgrade(service), slots, digest: service.state.digest() })
}

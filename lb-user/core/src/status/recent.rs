//! The latest events, rates and summaries of tables.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

use super::{HostRate, Rates, tables::Summaries};
use crate::events::Event;

const EVENTS_KEPT: usize = 100;
const RATES_KEPT: usize = 300;

/// The controller's short memory. No lock in it is held for long, so the engine may write to it.
#[derive(Default)]
pub struct Recent {
    pub(super) tables: Summaries,
    events: Mutex<VecDeque<(SystemTime, Event)>>,
    rates: Mutex<Arc<Rates>>,
    history: Mutex<VecDeque<(SystemTime, HostRate)>>,
}

impl Recent {
    pub fn add_event(&self, event: Event, time: SystemTime) {
        push(&self.events, (time, event), EVENTS_KEPT);
    }

    pub fn add_rates(&self, rates: Rates, time: SystemTime) {
        push(&self.history, (time, rates.host), RATES_KEPT);
        *lock(&self.rates) = Arc::new(rates);
    }

    /// Oldest first, like [`Recent::history`].
    pub(crate) fn events(&self) -> VecDeque<(SystemTime, Event)> {
        lock(&self.events).clone()
    }

    pub(crate) fn history(&self) -> VecDeque<(SystemTime, HostRate)> {
        lock(&self.history).clone()
    }

    pub(super) fn rates(&self) -> Arc<Rates> {
        lock(&self.rates).clone()
    }
}

fn push<T>(queue: &Mutex<VecDeque<T>>, item: T, most: usize) {
    let mut queue = lock(queue);
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// No critical section here can leave its data half changed.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! What is made of a [status](crate::status) for monitoring, and what is remembered for it.

mod exposition;
mod members;
mod metrics;
mod page;
mod tables;
mod traffic;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::SystemTime,
};

pub use metrics::metrics;
pub use page::Page;
use tables::Summaries;
pub(crate) use tables::Summary;
pub use traffic::{HostRate, Rate, Rates, Sample};

use crate::events::Event;

const EVENTS_KEPT: usize = 100;
const RATES_KEPT: usize = 300;

/// The controller's short memory. No lock in it is held for long, so the engine may write to it.
#[derive(Default)]
pub struct Recent {
    pub(crate) tables: Summaries,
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

    pub(crate) fn rates(&self) -> Arc<Rates> {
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
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The controller's side of what a cluster's member may do only under a lease.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Instant,
};

use super::{Kernel, mapped::Mapped};

/// Good for as long as the data plane is, since every set of maps shares its map.
#[derive(Clone)]
pub struct Tenure {
    map: Arc<Mapped>,
    kernel: Arc<Kernel>,
    holds_until: Arc<Mutex<Option<Instant>>>,
}

impl Tenure {
    pub(super) fn new(map: Arc<Mapped>, kernel: Arc<Kernel>) -> Self {
        Self { map, kernel, holds_until: Arc::default() }
    }

    fn words(&self) -> &lb_common::tenure::Tenure {
        &self.map.shared()[0]
    }

    /// Lets `failover` services forward until then, and no longer, however this thread is held up.
    pub fn forward_until(&self, deadline: Instant) {
        // The ticks are read first, so that a pause between the two clocks shortens the time.
        match self.kernel.now() {
            Ok(now) => {
                let left = deadline.saturating_duration_since(Instant::now());
                self.words().deadline.store(now.hz.before(now.moment, left).0);
            }
            Err(error) => tracing::error!("{error:#}"),
        }
    }

    pub(super) fn deadline(&self) -> u64 {
        self.words().deadline.load()
    }

    /// Returns when no packet is on its way to a `failover` service's backend.
    pub fn fence(&self) {
        if self.words().deadline.load() != 0 {
            self.words().deadline.store(0);
            self.kernel.wait_for_packets();
        }
    }

    /// Makes this member the holder of its claimed addresses. When that ends, it only ceases to
    /// announce them.
    pub fn hold_until(&self, deadline: Option<Instant>) {
        *self.holds_until() = deadline;
    }

    pub fn is_holder(&self) -> bool {
        self.holds_until().is_some_and(|deadline| Instant::now() < deadline)
    }

    fn holds_until(&self) -> MutexGuard<'_, Option<Instant>> {
        self.holds_until.lock().expect("no panic holds this lock")
    }

    /// Whether ARP and neighbour discovery are answered for the claimed addresses.
    pub fn answers(&self) -> bool {
        self.words().answers.load() != 0
    }

    /// Until another host announces one of them.
    pub fn start_answering(&self) {
        self.words().answers.store(1);
    }
}

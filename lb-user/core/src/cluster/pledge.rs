//! Which round of [`Primaries`](super::Primaries) a member may confirm.
//!
//! Its engine moves the data plane's fence to a later deadline only while the latest round is in
//! force. So an old primary is left either when the engine says so, or when the last deadline that
//! went with it has passed. An engine that is stuck thus delays a failover by one lease at most.

use std::collections::BTreeMap;

/// For one lease. `T` is a time.
#[derive(Clone)]
pub struct Pledge<T> {
    /// The last deadline of each round that may be in force.
    taken: BTreeMap<u64, T>,
}

impl<T: Ord + Copy> Pledge<T> {
    /// `inherited` is the latest that a controller before, with this lease, can have set the fence.
    pub fn new(inherited: Option<T>) -> Self {
        Self { taken: inherited.map(|until| (0, until)).into_iter().collect() }
    }

    pub fn take(&mut self, round: u64, until: T) {
        let last = self.taken.entry(round).or_insert(until);
        *last = until.max(*last);
    }

    /// `round` is in force. Returns whether that is news.
    pub fn fulfil(&mut self, round: u64) -> bool {
        let kept = self.taken.split_off(&round);
        !std::mem::replace(&mut self.taken, kept).is_empty()
    }

    /// Given the ledger's `latest` round. With it comes when waiting alone would confirm more.
    pub fn confirmed(&self, latest: u64, now: T) -> (u64, Option<T>) {
        let oldest = self.taken.range(..latest).find(|(_, until)| **until > now);
        oldest.map_or((latest, None), |(round, until)| (*round, Some(*until)))
    }
}

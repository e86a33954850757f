//! When the flow table is swept: only while it may hold something, and in pieces short enough
//! not to delay a health verdict.

use std::{mem, sync::Arc, time::Duration};

use lb_common::counters::CounterId;
use lb_core::{
    flows::Sweep,
    state::{Balancer, Census, PeerNews, columns::Counts},
    time::Now,
};
use tokio::{
    task::{JoinHandle, yield_now},
    time::{Instant, sleep_until},
};

use super::{
    handle::{Reply, Snapshot},
    severed::Severed,
};
use crate::dataplane::{Kernel, SharedMaps};

/// About a millisecond's work when they are full.
const LINES_AT_ONCE: usize = 8192;
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// Rest this many times as long as the sweep worked, so that it takes 0.5 % of a core.
const REST_FACTOR: u32 = 200;
/// Expired connections wait this long at most for their reset, however large the tables are.
const LONGEST_REST: Duration = Duration::from_secs(5);
/// For empty tables that no packet has touched. NAT's closed flows still have to be forgotten.
const LONGEST_LULL: Duration = Duration::from_secs(60);

pub struct Sweeper {
    kernel: Arc<Kernel>,
    severed: Severed,
    /// Of the last sweep.
    pub census: Arc<Census>,
    may_hold_flows: bool,
    is_urgent: bool,
    rest_until: Instant,
    /// The packets so far and the time when the last sweep began, unless it has found entries or
    /// the state has changed since.
    lull: Option<(u64, Instant)>,
    /// For the sweep after the one under way.
    waiting: Vec<Reply<Snapshot>>,
    pass: Option<Pass>,
}

struct Pass {
    sweep: Sweep,
    maps: Arc<SharedMaps>,
    /// Until the packets that saw an earlier state have finished.
    barrier: Option<JoinHandle<()>>,
    next_line: usize,
    worked: Duration,
    waiting: Vec<Reply<Snapshot>>,
}

pub enum Progress {
    UnderWay,
    /// With those who waited for it.
    Finished(Vec<Reply<Snapshot>>),
}

impl Sweeper {
    pub fn new(kernel: Arc<Kernel>, may_hold_flows: bool) -> Self {
        let (census, rest_until) = (Arc::default(), Instant::now());
        Self {
            kernel,
            severed: Severed::new(),
            census,
            may_hold_flows,
            is_urgent: false,
            rest_until,
            lull: None,
            waiting: Vec::new(),
            pass: None,
        }
    }

    /// Call with each state that comes into force.
    pub fn expect_flows(&mut self, balancer: &Balancer) {
        self.may_hold_flows = self.may_hold_flows || balancer.is_tracking();
        self.lull = None;
    }

    /// For when flows have lost their backend, and their clients should hear of it.
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Call when `news` has come into force.
    pub fn expect_entries(&mut self, news: &PeerNews) {
        self.pass.iter_mut().for_each(|pass| news.warn(&mut pass.sweep));
    }

    pub fn has_work(&self) -> bool {
        self.may_hold_flows || self.is_under_way()
    }

    pub fn is_under_way(&self) -> bool {
        self.pass.is_some()
    }

    pub fn sweep_for(&mut self, reply: Reply<Snapshot>) {
        self.waiting.push(reply);
    }

    /// Returns when [`Sweeper::advance`] has something to do. Safe to cancel.
    pub async fn ready(&mut self) {
        match &mut self.pass {
            Some(Pass { barrier: barrier @ Some(_), .. }) => {
                let wait = barrier.as_mut().expect("just matched");
                wait.await.expect("the wait for packets does not fail");
                *barrier = None;
            }
            Some(_) => yield_now().await,
            None if self.is_urgent || !self.waiting.is_empty() => {}
            None if self.may_hold_flows => sleep_until(self.rest_until).await,
            None => std::future::pending().await,
        }
    }

    pub fn advance(&mut self, in_force: &Balancer, maps: &Arc<SharedMaps>, now: Now) -> Progress {
        let Some(mut pass) = self.pass.take() else {
            match self.is_needless(maps) {
                true => self.rest_until = Instant::now() + SHORTEST_REST,
                false => self.begin(in_force, maps),
            }
            return Progress::UnderWay;
        };
        if !maps.tables_replaced_since(&pass.maps).is_empty() {
            self.waiting.extend(pass.waiting);
            self.may_hold_flows = true;
            return Progress::UnderWay;
        }

        let (tables, started) = (maps.tables(now), Instant::now());
        let end = tables.lines().min(pass.next_line + LINES_AT_ONCE);
        self.severed.prompt(pass.sweep.run(in_force, tables, pass.next_line..end));
        pass.next_line = end;
        pass.worked += started.elapsed();
        if end < tables.lines() {
            self.pass = Some(pass);
            return Progress::UnderWay;
        }

        self.census = Arc::new(pass.sweep.finish(tables.loads));
        self.may_hold_flows |= self.census.entries > 0;
        self.lull.take_if(|_| self.census.entries > 0);
        self.rest_until =
            Instant::now() + (pass.worked * REST_FACTOR).clamp(SHORTEST_REST, LONGEST_REST);
        Progress::Finished(pass.waiting)
    }

    fn is_needless(&self, maps: &SharedMaps) -> bool {
        let holds = |(before, since): (u64, Instant)| {
            since.elapsed() < LONGEST_LULL && before == packets(maps)
        };
        !self.is_urgent && self.waiting.is_empty() && self.lull.is_some_and(holds)
    }

    fn begin(&mut self, in_force: &Balancer, maps: &Arc<SharedMaps>) {
        self.lull = in_force.changes_by_packets_alone().then(|| (packets(maps), Instant::now()));
        (self.may_hold_flows, self.is_urgent) = (in_force.is_tracking(), false);
        self.pass = Some(Pass {
            sweep: Sweep::new(in_force),
            maps: maps.clone(),
            barrier: Some(self.kernel.wait_for_packets_aside()),
            next_line: 0,
            worked: Duration::ZERO,
            waiting: mem::take(&mut self.waiting),
        });
    }
}

/// Those that may have left an entry.
fn packets(maps: &SharedMaps) -> u64 {
    let others = [CounterId::ANSWERED, CounterId::DROPPED].map(|id| maps.counters.events(id));
    others.into_iter().fold(maps.counters.all_forwarded(), u64::wrapping_add)
}

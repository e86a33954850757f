//! Leases, and how long one is certain to last.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lb_core::cluster::{Key, Revision};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Client,
    messages::{LeaseGrant, LeaseRequest, LeaseResponse},
};

pub type LeaseId = i64;

/// In each lease. One may go unanswered, with time left to turn to another node.
const RENEWALS: u32 = 4;
/// Of a lease, for clocks that run at different rates.
const MARGIN: f64 = 0.05;

pub struct Renewal {
    /// etcd keeps the lease at least this long.
    pub until: Instant,
    pub next: Instant,
    /// When the key was last written, if it exists.
    pub modified: Option<Revision>,
}

impl Client {
    pub(crate) async fn grant(&self, span: Duration) -> Result<LeaseId> {
        let request = LeaseGrant { ttl: span.as_secs().try_into()? };
        let granted: LeaseResponse =
            self.connection.call("/etcdserverpb.Lease/LeaseGrant", request).await?;
        Ok(granted.id)
    }

    pub(crate) async fn revoke(&self, id: LeaseId) -> Result<()> {
        self.connection.call("/etcdserverpb.Lease/LeaseRevoke", LeaseRequest { id }).await
    }

    /// etcd's leader renews a lease without asking its quorum, even one that has been deposed
    /// unawares. So this also reads `key`, which does take the quorum, in the same term.
    pub(crate) async fn renew(&self, id: LeaseId, span: Duration, key: &Key) -> Result<Renewal> {
        let renewal = async {
            loop {
                let sent = Instant::now();
                let method = "/etcdserverpb.Lease/LeaseKeepAlive";
                let kept: LeaseResponse = self.connection.call(method, LeaseRequest { id }).await?;
                ensure!(kept.ttl > 0, "the lease has ended");
                let mut read = self.range_of(key).await?;
                if read.header.raft_term == kept.header.raft_term {
                    let granted = span.min(Duration::from_secs(kept.ttl.unsigned_abs()));
                    return Ok(Renewal {
                        until: sent + granted.mul_f64(1.0 - MARGIN),
                        next: sent + span / RENEWALS,
                        modified: read.kvs.pop().map(|found| found.mod_revision),
                    });
                }
            }
        };
        timeout(span / 3, renewal).await.ok().context("etcd does not answer")?
    }
}

/// The wait between tries to reach etcd. It stays well below a lease, since that is all the time
/// that etcd gives when it comes back.
pub struct Backoff {
    wait: Duration,
    longest: Duration,
    last_try: Instant,
}

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(50);
    /// A try that took this long had worked.
    const CALM: Duration = Duration::from_secs(10);

    pub fn new(lease: Duration) -> Self {
        let longest = (lease / 8).min(Duration::from_secs(2));
        Self { wait: Self::SHORTEST, longest, last_try: Instant::now() }
    }

    pub async fn wait(&mut self) {
        if self.last_try.elapsed() > Self::CALM {
            self.wait = Self::SHORTEST;
        }
        sleep(self.wait.mul_f64(0.5 + fastrand::f64())).await;
        (self.wait, self.last_try) = (self.longest.min(self.wait * 2), Instant::now());
    }
}

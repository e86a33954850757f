//! Following checks, the network, the cluster and the peers, and telling them what is in force.

use anyhow::Result;
use lb_core::{
    standing::Reason,
    state::{PeerNews, Scope},
};
use tokio::time::Instant;
use tracing::error;

use super::Engine;
use crate::{
    cluster::{Enacted, Liaison},
    controller::monitor::{Monitor, News},
};

impl Engine {
    /// Brings the routes in line with the standing and the state in force.
    pub(super) fn announce(&mut self) {
        self.herald.withhold(Reason::Unsynced, !self.sync.is_ready());
        let is_uninformed = self.monitor.cluster.as_ref().is_some_and(Liaison::is_uninformed);
        self.herald.withhold(Reason::Uninformed, is_uninformed);
        if self.reload.is_none() {
            self.herald.end_parting();
        }
        if let Some(event) = self.herald.follow(&self.balancer, &self.monitor.network) {
            self.events.report(event);
        }
    }

    pub(super) fn inform_cluster(&mut self) {
        let Monitor { cluster: Some(cluster), network, own_answers, .. } = &mut self.monitor else {
            return;
        };
        if let Some(peers) = cluster.peers() {
            self.sync.set_found_peers(peers);
        }
        // A primary that has lost its seat may still be in force, so the fence must stay.
        if self.retry_at.is_some() {
            return;
        }
        let (balancer, data_plane) = (&self.balancer, &self.data_plane);
        let is_serving = self.herald.published().is_serving();
        let in_force = Enacted { balancer, data_plane, network, own_answers, is_serving };
        if let Some(is_isolated) = cluster.follow(&in_force) {
            self.herald.withhold(Reason::Isolated, is_isolated);
        }
    }

    pub(super) fn follow_news(&mut self, news: News) -> Result<()> {
        match news {
            News::Health(addresses) => self.step(Scope::Backends(&addresses)),
            News::Network => self.follow_network(),
            News::Cluster { has_answers } => {
                self.resolve_at = has_answers.then(Instant::now).or(self.resolve_at);
                self.step(Scope::Backends(&Default::default()))?;
                self.drain_file.keep_up(&self.balancer);
                Ok(())
            }
            News::Answers => {
                self.resolve_at = Some(Instant::now());
                Ok(())
            }
        }
    }

    pub(super) fn follow_peers(&mut self, news: &PeerNews) -> Result<()> {
        let next = self.balancer.follow_peers(news, self.kernel.now()?);
        if !next.is_same(&self.balancer) {
            let next = self.stepped(&next, Scope::Deadlines)?;
            if next.addresses().count() == self.balancer.addresses().count() {
                self.commit(next)?;
            } else {
                self.commit_backends(next)?;
                self.follow_backends();
            }
        }
        self.sweeper.expect_entries(news);
        Ok(())
    }

    fn follow_network(&mut self) -> Result<()> {
        loop {
            self.step(Scope::All)?;
            let attempt =
                self.wiring.reattach(&mut self.data_plane, &self.balancer, &self.monitor.network);
            if !self.monitor.learns_from(&attempt) {
                attempt.unwrap_or_else(|error| error!("{error:#}"));
                break;
            }
        }
        self.wiring.settle(self.balancer.config(), &self.monitor.network, &self.data_plane);
        Ok(())
    }
}

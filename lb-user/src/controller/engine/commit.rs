//! Taking a step, and putting it in force.

use anyhow::Result;
use lb_core::state::{Balancer, Scope};
use tokio::time::Instant;
use tracing::error;

use super::{Engine, RETRY};
use crate::{controller::sweeper::Progress, dataplane::Change};

impl Engine {
    pub(super) fn stepped(&self, balancer: &Balancer, scope: Scope) -> Result<Balancer> {
        let facts = self.monitor.facts(self.data_plane.shared().failures());
        let now = self.kernel.now()?;
        Ok(match scope {
            Scope::Deadlines => balancer.step(&facts, now, scope),
            _ => self.monitor.agreed(balancer, now).step(&facts, now, scope),
        })
    }

    pub(super) fn step(&mut self, scope: Scope) -> Result<()> {
        let scope = match self.retry_at {
            Some(at) if Instant::now() < at => return Ok(()),
            Some(_) => Scope::All,
            None => scope,
        };
        let next = self.stepped(&self.balancer, scope)?;
        self.retry_at = None;
        self.commit_or_retry(next);
        Ok(())
    }

    fn commit_or_retry(&mut self, next: Balancer) {
        if let Err(error) = self.commit(next) {
            error!("cannot put a change in force, and will try again: {error:#}");
            self.retry_at = Some(Instant::now() + RETRY);
        }
    }

    pub(super) fn commit(&mut self, mut next: Balancer) -> Result<()> {
        if next.is_same(&self.balancer) {
            return Ok(());
        }
        if !self.data_plane.try_publish(&next) {
            next = next.delayed(&self.balancer, self.kernel.now()?);
            let network = &self.monitor.network;
            self.data_plane.rebuild(&Change { balancer: &next, network, force: false })?;
        }
        self.accept(next);
        Ok(())
    }

    /// The same, for a state with other backends.
    pub(super) fn commit_backends(&mut self, next: Balancer) -> Result<()> {
        let change = Change { balancer: &next, network: &self.monitor.network, force: false };
        self.data_plane.change_backends(&self.balancer, &change)?;
        self.accept(next);
        Ok(())
    }

    /// `next` is in force.
    pub(super) fn accept(&mut self, next: Balancer) {
        self.events.follow(&self.balancer, &next);
        self.sweeper.expect_flows(&next);
        self.sync.follow(&next, &self.data_plane);
        if next.has_cut_since(&self.balancer) {
            self.sweeper.hurry();
        }
        self.balancer = next;
    }

    pub(super) fn sweep(&mut self) -> Result<()> {
        if !self.sweeper.is_under_way() {
            self.step(Scope::Deadlines)?;
        }
        let now = self.kernel.now()?;
        if let Progress::Finished(waiting) =
            self.sweeper.advance(&self.balancer, self.data_plane.shared(), now)
        {
            self.data_plane.rebuild_ladders();
            let members = self.balancer.addresses().count();
            let counts = &*self.data_plane.shared().counters;
            self.commit_or_retry(self.balancer.conclude(&self.sweeper.census, counts, now));
            if self.balancer.addresses().count() != members {
                self.follow_backends();
            }
            self.shortages.report(&self.balancer, self.data_plane.shared());
            waiting.into_iter().for_each(|reply| drop(reply.send(self.snapshot())));
        }
        Ok(())
    }

    pub(super) fn follow_backends(&mut self) {
        let candidate = self.reload.as_ref().map(|reload| &reload.candidate);
        self.monitor.follow([&self.balancer].into_iter().chain(candidate));
    }
}

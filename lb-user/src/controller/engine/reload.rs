//! Changes of configuration: a reload, and backends that a lookup has found.

use std::sync::Arc;

use anyhow::Result;
use lb_core::{
    config::{Config, XdpMode},
    network::Obstacle,
    state::{Balancer, Blueprint, Scope},
};
use tokio::time::Instant;
use tracing::error;

use super::{Engine, RETRY};
use crate::{
    controller::{handle::Reply, monitor::Deadline},
    dataplane::Change,
};

/// A reload that waits for its new backends' first checks and next hops.
pub(super) struct PendingReload {
    blueprint: Arc<Blueprint>,
    pub candidate: Balancer,
    force: bool,
    deadline: Deadline,
    reply: Reply<()>,
}

impl Engine {
    /// Unlike a reload, this does not wait for checks: a primary that has lost its place must
    /// get nothing more.
    pub(super) fn follow_answers(&mut self) -> Result<()> {
        if let Some(blueprint) = self.resolved_anew(self.balancer.config()) {
            if let Err(error) = self.use_found(&blueprint) {
                error!("cannot use the backends that were found, and will try again: {error:#}");
                self.resolve_at = Some(Instant::now() + RETRY);
            }
            self.follow_backends();
        }
        let pending = self.reload.as_ref().and_then(|it| self.resolved_anew(&it.blueprint.config));
        let Some((blueprint, reload)) = pending.and_then(|it| Some((it, self.reload.take()?)))
        else {
            return Ok(());
        };
        self.begin_reload(blueprint, reload.force, reload.reply, Some(reload.deadline))
    }

    /// Only backends differ, so no fault of the host's settings may stand in the way.
    fn use_found(&mut self, blueprint: &Arc<Blueprint>) -> Result<()> {
        let next = self.balancer.reconfigure(blueprint, false, self.kernel.now()?)?;
        self.commit_backends(self.stepped(&next, Scope::Configuration)?)?;
        // No backend's address is ever claimed.
        self.wiring.settle(self.balancer.config(), &self.monitor.network, &self.data_plane);
        self.drain_file.keep_up(&self.balancer);
        Ok(())
    }

    fn resolved_anew(&self, config: &Config) -> Option<Arc<Blueprint>> {
        let config = config.resolved_anew(&self.monitor.answers)?;
        Some(Arc::new(Blueprint::new(config, Some(&self.balancer))))
    }

    /// With the deadline of an `earlier` beginning, if only its answers have changed.
    pub(super) fn begin_reload(
        &mut self,
        blueprint: Arc<Blueprint>,
        force: bool,
        reply: Reply<()>,
        earlier: Option<Deadline>,
    ) -> Result<()> {
        let blueprint = self.resolved_anew(&blueprint.config).unwrap_or(blueprint);
        match self.balancer.reconfigure(&blueprint, force, self.kernel.now()?) {
            Ok(candidate) => {
                let deadline =
                    self.monitor.follow([&self.balancer, &candidate]).or_earlier(earlier);
                self.reload = Some(PendingReload { blueprint, candidate, force, deadline, reply });
            }
            Err(refusal) => drop(reply.send(Err(refusal.into()))),
        }
        Ok(())
    }

    pub(super) fn finish_reload_if_ready(&mut self) {
        let is_ready = |r: &mut PendingReload| self.monitor.is_ready(r.deadline);
        if let Some(reload) = self.reload.take_if(is_ready) {
            let checked = self.check_backends(&reload.blueprint.config);
            if checked.is_ok() && !self.herald.part_for(&reload.blueprint.config) {
                self.reload = Some(reload);
                return;
            }
            let reloaded = checked.and_then(|()| self.reconfigure(&reload.blueprint, reload.force));
            self.announce();
            drop(reload.reply.send(reloaded));
            self.follow_backends();
        }
    }

    fn check_backends(&self, config: &Config) -> Result<()> {
        config.check_answers(self.balancer.config(), &self.monitor.answers)?;
        Ok(self.monitor.network.check_backends(config)?)
    }

    fn reconfigure(&mut self, blueprint: &Arc<Blueprint>, force: bool) -> Result<()> {
        // Again, since health and drains may have changed during the wait.
        let next = self.balancer.reconfigure(blueprint, force, self.kernel.now()?)?;
        let sync = self.sync.prepare(next.config())?;
        let obstacles = self.monitor.network.obstacles.clone();
        if next.config().xdp != self.balancer.config().xdp {
            // A bond shows tags in native mode.
            let others = obstacles.iter().filter(|known| !matches!(known, Obstacle::HiddenTags(_)));
            self.monitor.set_obstacles(others.copied().collect());
        }
        let mut attempt = self.switch_to(&next, force);
        while self.monitor.learns_from(&attempt) {
            attempt = self.switch_to(&next, force);
        }
        attempt.inspect_err(|_| self.monitor.set_obstacles(obstacles))?;
        self.sync.configure(sync, &self.balancer, &self.data_plane);
        self.wiring.settle(self.balancer.config(), &self.monitor.network, &self.data_plane);
        self.drain_file.keep_up(&self.balancer);
        Ok(())
    }

    fn switch_to(&mut self, next: &Balancer, force: bool) -> Result<()> {
        let next = self.stepped(next, Scope::Configuration)?;
        let (config, network) = (next.config(), &*self.monitor.network);
        let is_generic = match config.xdp {
            XdpMode::Auto => self.data_plane.is_generic(),
            mode => mode == XdpMode::Generic,
        };
        let change = Change { balancer: &next, network, force };
        let switch = || self.data_plane.reconfigure(&self.balancer, &change);
        self.wiring.switch(config, network, is_generic, switch)?;
        self.accept(next);
        Ok(())
    }
}

//! The task that owns the state. Each event makes a next state, which counts only once the
//! data plane has put it in force.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use lb_core::{
    config::{Config, XdpMode},
    network::Obstacle,
    standing::Reason,
    state::{Balancer, Blueprint, Drains, Scope, Selection},
    sync::{PeerNews, own_address},
};
use tokio::{
    select,
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval},
};
use tracing::error;

use super::{
    drain_file::DrainFile,
    events::Events,
    handle::{Command, DetachRequest, Freshness, Handle, InForce, Reply, Snapshot},
    herald::Herald,
    monitor::{Monitor, News},
    shortages::Shortages,
    sweeper::{Progress, Sweeper},
    wiring::Wiring,
};
use crate::{
    cluster::{Enacted, Liaison},
    dataplane::{Change, DataPlane, Kernel},
    host::reserved_ports::ReservedPorts,
    sync::Synchronizer,
};

/// How often cuts and slots' clocks are looked at.
const TICK: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(1);

pub struct Engine {
    /// The state in force.
    balancer: Balancer,
    data_plane: DataPlane,
    kernel: Arc<Kernel>,
    monitor: Monitor,
    sweeper: Sweeper,
    shortages: Shortages,
    events: Events,
    drain_file: DrainFile,
    reserved_ports: ReservedPorts,
    wiring: Wiring,
    herald: Herald,
    sync: Synchronizer,
    commands: mpsc::UnboundedReceiver<Command>,
    reload: Option<PendingReload>,
    /// Set while the facts are ahead of the state in force, because a switch failed.
    retry_at: Option<Instant>,
    /// Set while the state in force may lack backends that have been found.
    resolve_at: Option<Instant>,
}

/// A reload that waits for its new backends' first checks and next hops.
struct PendingReload {
    blueprint: Arc<Blueprint>,
    candidate: Balancer,
    force: bool,
    deadline: Instant,
    reply: Reply<()>,
}

/// What a start leaves in force.
pub(super) struct Started {
    pub balancer: Balancer,
    pub data_plane: DataPlane,
    pub kernel: Arc<Kernel>,
    pub monitor: Monitor,
    pub drain_file: DrainFile,
    pub reserved_ports: ReservedPorts,
    pub wiring: Wiring,
    pub herald: Herald,
    pub sync: Synchronizer,
}

impl Engine {
    pub(super) fn new(started: Started) -> (Self, Handle) {
        let Started {
            balancer,
            data_plane,
            kernel,
            monitor,
            drain_file,
            reserved_ports,
            wiring,
            herald,
            sync,
        } = started;
        let (sender, commands) = mpsc::unbounded_channel();
        let sweeper = Sweeper::new(kernel.clone());
        let events = Events::start(&balancer);
        let engine = Self {
            events,
            balancer,
            data_plane,
            kernel,
            monitor,
            sweeper,
            shortages: Shortages::default(),
            drain_file,
            reserved_ports,
            wiring,
            herald,
            sync,
            commands,
            reload: None,
            retry_at: None,
            resolve_at: Some(Instant::now()),
        };
        (engine, Handle(sender))
    }

    /// Runs until it is asked to detach.
    pub async fn run(&mut self) -> Result<DetachRequest> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut detach = None;
        loop {
            self.announce();
            self.inform_cluster();
            if let Some(request) = detach.take_if(|_| self.herald.is_followed()) {
                return Ok(request);
            }
            select! {
                biased;
                news = self.monitor.changed() => self.follow_news(news?)?,
                Some(command) = self.commands.recv() => match command {
                    Command::Snapshot(freshness, reply) => self.request_snapshot(freshness, reply),
                    Command::Apply { blueprint, force, reply } => self.begin_reload(blueprint, force, reply)?,
                    Command::Drain { selection, drained, reply } => drop(reply.send(self.drain(&selection, drained))),
                    Command::Report(event, reply) => {
                        self.events.report(event);
                        drop(reply.send(Ok(())));
                    }
                    Command::Visit(work) => work(self.in_force()?),
                    Command::DrainSelf(drained, reply) => {
                        drop(reply.send(self.herald.drain(drained).map(|()| self.announce())));
                    }
                    Command::Detach(request) => {
                        self.herald.withhold(Reason::Leaving, true);
                        detach.get_or_insert(request);
                    }
                },
                news = self.sync.news() => {
                    let news = news?;
                    let outcome = self.follow_peers(&news);
                    self.sync.conclude(news, outcome);
                }
                // A change of state would leave the sweep without a conclusion.
                _ = ticks.tick(), if !self.sweeper.is_under_way() => self.step(Scope::Deadlines)?,
                () = self.sweeper.ready() => self.sweep()?,
            }
            if self.resolve_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.follow_answers()?;
            }
            self.finish_reload_if_ready();
        }
    }

    /// Brings the routes in line with the standing and the state in force.
    fn announce(&mut self) {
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

    fn inform_cluster(&mut self) {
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
        let sync = own_address(balancer.config(), network);
        let in_force = Enacted { balancer, data_plane, network, own_answers, is_serving, sync };
        if let Some(is_isolated) = cluster.follow(&in_force) {
            self.herald.withhold(Reason::Isolated, is_isolated);
        }
    }

    fn follow_news(&mut self, news: News) -> Result<()> {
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

    fn follow_peers(&mut self, news: &PeerNews) -> Result<()> {
        let next = self.balancer.follow_peers(news, self.kernel.now()?);
        if !next.is_same(&self.balancer) {
            let next = self.stepped(&next, Scope::Deadlines)?;
            if next.addresses().count() == self.balancer.addresses().count() {
                self.commit(next)?;
            } else {
                let change =
                    Change { balancer: &next, network: &self.monitor.network, force: false };
                self.data_plane.reconfigure(&self.balancer, &change)?;
                self.accept(next);
                self.follow_backends();
            }
        }
        self.sweeper.expect_entries(news);
        Ok(())
    }

    /// Unlike a reload, this does not wait for checks: a primary that has lost its place must
    /// get nothing more.
    fn follow_answers(&mut self) -> Result<()> {
        if let Some(blueprint) = self.resolved_anew(self.balancer.config()) {
            if let Err(error) = self.reconfigure(&blueprint, false) {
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
        self.begin_reload(blueprint, reload.force, reload.reply)
    }

    fn resolved_anew(&self, config: &Config) -> Option<Arc<Blueprint>> {
        let config = config.resolved_anew(&self.monitor.answers)?;
        Some(Arc::new(Blueprint::new(config, Some(&self.balancer))))
    }

    fn follow_network(&mut self) -> Result<()> {
        loop {
            self.step(Scope::All)?;
            let (config, network) = (self.balancer.config(), &self.monitor.network);
            let is_generic = self.data_plane.is_generic();
            let reattach = || self.data_plane.reattach(&self.balancer, network);
            let attempt = self.wiring.around(config, network, is_generic, reattach);
            if !self.monitor.learns_from(&attempt) {
                attempt.unwrap_or_else(|error| error!("{error:#}"));
                break;
            }
        }
        self.reserved_ports.keep_up(self.balancer.config(), &self.monitor.network);
        self.settle_wiring();
        Ok(())
    }

    fn settle_wiring(&mut self) {
        self.wiring.settle(self.balancer.config(), &self.monitor.network, &self.data_plane);
    }

    fn stepped(&self, balancer: &Balancer, scope: Scope) -> Result<Balancer> {
        let facts = self.monitor.facts(self.data_plane.shared().failures());
        let now = self.kernel.now()?;
        Ok(match scope {
            Scope::Deadlines => balancer.step(&facts, now, scope),
            _ => self.monitor.agreed(balancer, now).step(&facts, now, scope),
        })
    }

    fn step(&mut self, scope: Scope) -> Result<()> {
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

    fn commit(&mut self, next: Balancer) -> Result<()> {
        if !next.is_same(&self.balancer) {
            let network = &self.monitor.network;
            self.data_plane.publish(&Change { balancer: &next, network, force: false })?;
            self.accept(next);
        }
        Ok(())
    }

    /// `next` is in force.
    fn accept(&mut self, next: Balancer) {
        self.events.follow(&self.balancer, &next);
        self.sweeper.expect_flows(&next);
        self.sync.follow(&next, &self.data_plane);
        if next.has_cut_since(&self.balancer) {
            self.sweeper.hurry();
        }
        self.balancer = next;
    }

    fn sweep(&mut self) -> Result<()> {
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

    fn follow_backends(&mut self) {
        let candidate = self.reload.as_ref().map(|reload| &reload.candidate);
        self.monitor.follow([&self.balancer].into_iter().chain(candidate));
    }

    fn request_snapshot(&mut self, freshness: Freshness, reply: Reply<Snapshot>) {
        if freshness == Freshness::Swept && self.sweeper.has_work() {
            self.sweeper.sweep_for(reply);
        } else {
            drop(reply.send(self.snapshot()));
        }
    }

    fn in_force(&mut self) -> Result<InForce<'_>> {
        let (balancer, network, now) = (&self.balancer, &*self.monitor.network, self.kernel.now()?);
        Ok(InForce { data_plane: &mut self.data_plane, balancer, network, now })
    }

    fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            balancer: self.balancer.clone(),
            network: self.monitor.network.clone(),
            maps: self.data_plane.shared().clone(),
            now: self.kernel.now()?,
            answers: self.monitor.answers.clone(),
            cluster: self.monitor.cluster.as_ref().map(|liaison| liaison.cluster.clone()),
            standing: self.herald.status(self.balancer.config()),
            verdicts: self.monitor.verdicts.clone(),
            sync: self.sync.overview(),
            census: self.sweeper.census.clone(),
            recent: self.events.recent.clone(),
            clearings: self.data_plane.shared().counters.clearings(),
            interfaces: self.data_plane.interfaces(&self.balancer, &self.monitor.network),
        })
    }

    fn drain(&mut self, selection: &Selection, drained: bool) -> Result<Drains> {
        let backends = self.balancer.select(selection, drained)?;
        let next = self.balancer.with_drained(&backends, drained, self.kernel.now()?);
        // On disk first, so that a drain that was confirmed outlasts a reboot.
        self.drain_file.write(&next)?;
        let committed = self.stepped(&next, Scope::Deadlines).and_then(|next| self.commit(next));
        self.drain_file.keep_up(&self.balancer);
        committed.map(|()| backends)
    }

    fn begin_reload(
        &mut self,
        blueprint: Arc<Blueprint>,
        force: bool,
        reply: Reply<()>,
    ) -> Result<()> {
        let blueprint = self.resolved_anew(&blueprint.config).unwrap_or(blueprint);
        match self.balancer.reconfigure(&blueprint, force, self.kernel.now()?) {
            Ok(candidate) => {
                let deadline = self.monitor.follow([&self.balancer, &candidate]);
                self.reload = Some(PendingReload { blueprint, candidate, force, deadline, reply });
            }
            Err(refusal) => drop(reply.send(Err(refusal.into()))),
        }
        Ok(())
    }

    fn finish_reload_if_ready(&mut self) {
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
        self.settle_wiring();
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
        self.wiring.around(config, network, is_generic, || {
            self.reserved_ports.around(config, network, switch)
        })?;
        self.accept(next);
        Ok(())
    }
}

//! The task that owns the state. Each event makes a next state, which counts only once the
//! data plane has put it in force.

mod commands;
mod commit;
mod news;
mod reload;
mod start;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use lb_core::state::{Balancer, Scope};
use reload::PendingReload;
pub use start::start;
use tokio::{
    select,
    sync::mpsc,
    time::{Instant, MissedTickBehavior, interval},
};

use super::{
    drain_file::DrainFile,
    events::Events,
    handle::{Command, DetachRequest},
    herald::Herald,
    monitor::Monitor,
    shortages::Shortages,
    sweeper::Sweeper,
    wiring::Wiring,
};
use crate::{
    dataplane::{DataPlane, Kernel},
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
    wiring: Wiring,
    herald: Herald,
    sync: Synchronizer,
    commands: mpsc::UnboundedReceiver<Command>,
    reload: Option<PendingReload>,
    /// It waits until the routes have been withdrawn.
    detach: Option<DetachRequest>,
    /// Set while the facts are ahead of the state in force, because a switch failed.
    retry_at: Option<Instant>,
    /// Set while the state in force may lack backends that have been found.
    resolve_at: Option<Instant>,
}

impl Engine {
    /// Runs until it is asked to detach.
    pub async fn run(&mut self) -> Result<DetachRequest> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            self.announce();
            self.inform_cluster();
            if let Some(request) = self.detach.take_if(|_| self.herald.is_followed()) {
                return Ok(request);
            }
            select! {
                biased;
                news = self.monitor.changed() => self.follow_news(news?)?,
                Some(command) = self.commands.recv() => self.obey(command)?,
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
}

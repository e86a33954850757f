//! Runs health checks, each in its own task so that a silent backend delays no other.

mod command;
mod dns;
mod failure;
mod grpc;
mod hooks;
mod http;
mod journey;
mod paths;
mod ping;
mod redis;
mod runner;
mod target;
mod tcp;
#[cfg(test)]
mod tests;
mod tls;
mod trust;
mod udp;

use std::{sync::Arc, time::Duration};

use lb_core::checks::health::{Health, Probe};
use rustc_hash::FxHashMap;
use tokio::{
    runtime::Handle,
    sync::{
        mpsc::{self, UnboundedReceiver, UnboundedSender},
        watch,
    },
};

pub use self::paths::Paths;
use self::{journey::Journey, paths::Outlook, ping::PingSockets, runner::Runner};
use crate::runtime::task::Task;

/// Between the first tries of probes that start together.
const STAGGER: Duration = Duration::from_micros(20);

/// Sent when a probe's health is first known, changes, or is down for another reason.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub probe: Arc<Probe>,
    pub health: Health,
}

pub struct Prober {
    running: FxHashMap<Arc<Probe>, Task>,
    ping_sockets: Arc<PingSockets>,
    verdicts: UnboundedSender<Verdict>,
    /// For [`Paths`] to fill in.
    pub outlook: watch::Sender<Outlook>,
    runtime: Handle,
}

impl Prober {
    pub fn new(runtime: Handle) -> (Self, UnboundedReceiver<Verdict>) {
        let (verdicts, receiver) = mpsc::unbounded_channel();
        let (running, ping_sockets, outlook) = Default::default();
        (Self { running, ping_sockets, verdicts, outlook, runtime }, receiver)
    }

    /// Runs exactly these probes from now on. New ones start from the given health, and running
    /// ones carry on. A verdict that a stopped probe had already sent stays in the channel.
    pub fn watch(&mut self, wanted: FxHashMap<Probe, Option<Health>>) {
        self.running.retain(|probe, _| wanted.contains_key(&**probe));
        let _there = self.runtime.enter();
        let mut delay = Duration::ZERO;
        for (probe, known) in wanted {
            self.running.entry(Arc::new(probe)).or_insert_with_key(|probe| {
                let journey =
                    Journey::new(probe, self.outlook.subscribe(), self.ping_sockets.clone());
                let runner = Runner::new(probe.clone(), self.ping_sockets.clone());
                delay += STAGGER;
                Task::spawn(runner.run(journey, delay, known, self.verdicts.clone()))
            });
        }
    }
}

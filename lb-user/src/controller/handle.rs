//! How other tasks ask the engine to do something, or for a view of its state.

use std::sync::Arc;

use anyhow::{Context, Result};
use lb_core::{
    config::Drains,
    discovery::Answers,
    events::Event,
    network::Network,
    plan::Stakes,
    standing::StandingStatus,
    state::{
        Balancer, Blueprint, Census, Selection,
        facts::{Observed, Verdicts},
    },
    status::{InterfaceStatus, Readings, Recent, Status},
    time::Now,
};
use tokio::sync::{mpsc, oneshot};

use crate::{
    dataplane::{DataPlane, SharedMaps},
    sync::Overview,
};

pub(super) type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) enum Command {
    Snapshot(Freshness, Reply<Snapshot>),
    Apply { blueprint: Arc<Blueprint>, force: bool, reply: Reply<()> },
    Drain { selection: Selection, drained: bool, reply: Reply<Drains> },
    DrainSelf(bool, Reply<()>),
    Report(Event, Reply<()>),
    Visit(Box<dyn FnOnce(InForce) + Send>),
    Detach(DetachRequest),
}

/// What the engine lends between two events.
pub struct InForce<'a> {
    pub data_plane: &'a mut DataPlane,
    pub balancer: &'a Balancer,
    pub network: &'a Network,
    pub now: Now,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Freshness {
    Latest,
    /// With the flows counted since the request.
    Swept,
}

/// The state at one moment. The maps in it go on changing.
pub struct Snapshot {
    pub balancer: Balancer,
    pub network: Arc<Network>,
    pub maps: Arc<SharedMaps>,
    pub now: Now,
    pub answers: Arc<Answers>,
    pub cluster: Option<Arc<crate::cluster::Cluster>>,
    pub recent: Arc<Recent>,
    pub(super) clearings: u64,
    pub standing: StandingStatus,
    pub sync: Option<Overview>,
    pub(super) verdicts: Arc<Verdicts>,
    pub(super) census: Arc<Census>,
    pub(super) interfaces: Vec<InterfaceStatus>,
}

impl Snapshot {
    pub fn facts(&self) -> Observed<'_> {
        Observed {
            verdicts: &self.verdicts,
            network: &self.network,
            failures: self.maps.failures(),
        }
    }

    pub fn stakes(&self) -> Stakes<'_> {
        let is_attached = self.interfaces.iter().any(|interface| interface.attached_to.is_some());
        let is_generic = is_attached.then(|| InterfaceStatus::any_generic(&self.interfaces));
        Stakes { tables: self.maps.tables(self.now), is_generic }
    }

    /// While a snapshot shares them, the engine must copy them all to record one.
    pub(super) fn without_verdicts(self) -> Self {
        Self { verdicts: Arc::default(), ..self }
    }

    pub fn unfit(&self) -> Option<String> {
        self.standing.unfit()
    }

    pub fn status(&self) -> Status {
        let counts = &*self.maps.counters;
        let (census, answers, standing) = (&self.census, &self.answers, &self.standing);
        let readings = Readings {
            facts: &self.facts(),
            census,
            answers,
            counts,
            standing,
            recent: &self.recent,
        };
        let mut interfaces = self.interfaces.clone();
        crate::host::inspect(&mut interfaces, self.balancer.config(), &self.network);
        let cluster = self.cluster.as_ref().map(|cluster| cluster.status());
        let sync = self.sync.as_ref().map(|overview| overview.status.clone());
        Status { cluster, sync, ..readings.status(&self.balancer, interfaces) }
    }
}

/// How detaching went. The controller ends when `alive` is dropped.
pub struct Farewell {
    pub outcome: Result<()>,
    pub alive: oneshot::Receiver<()>,
}

pub struct DetachRequest(Reply<Farewell>);

impl DetachRequest {
    /// Returns when the one who asked has heard.
    pub async fn answer(self, detached: Result<()>) {
        let (mut heard, alive) = oneshot::channel();
        let _ = self.0.send(Ok(Farewell { outcome: detached, alive }));
        heard.closed().await;
    }
}

#[derive(Clone)]
pub struct Handle(pub(super) mpsc::UnboundedSender<Command>);

impl Handle {
    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        // If the engine is gone, so is `reply`, and the wait below says so.
        let _ = self.0.send(command(reply));
        answer.await.context("the controller is exiting")?
    }

    pub async fn snapshot(&self, freshness: Freshness) -> Result<Snapshot> {
        self.ask(|reply| Command::Snapshot(freshness, reply)).await
    }

    /// Returns when it is in force. Only one may be under way.
    pub async fn apply(&self, blueprint: Arc<Blueprint>, force: bool) -> Result<()> {
        self.ask(|reply| Command::Apply { blueprint, force, reply }).await
    }

    /// Returns the backends that `selection` meant.
    pub async fn drain(&self, selection: Selection, drained: bool) -> Result<Drains> {
        self.ask(|reply| Command::Drain { selection, drained, reply }).await
    }

    /// Returns when the routes have gone, or are back.
    pub async fn drain_self(&self, drained: bool) -> Result<()> {
        self.ask(|reply| Command::DrainSelf(drained, reply)).await
    }

    /// For what needs the maps to stand still. Verdicts wait meanwhile, so `work` must be brief.
    pub async fn visit<T: Send + 'static>(
        &self,
        work: impl FnOnce(InForce) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| Command::Visit(Box::new(|it| drop(reply.send(work(it)))))).await
    }

    /// Tells of an event, in order with the engine's own.
    pub async fn report(&self, event: Event) -> Result<()> {
        self.ask(|reply| Command::Report(event, reply)).await
    }

    pub async fn detach(&self) -> Result<Farewell> {
        self.ask(|reply| Command::Detach(DetachRequest(reply))).await
    }
}

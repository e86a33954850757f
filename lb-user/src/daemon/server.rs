//! The controller's side of the control socket. Reading files and building reports happens
//! here, away from the task that acts on health verdicts.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use lb_core::{
    capture::Legend, cluster::BackendId, config::Drains, doctor::Patient, state::columns::Counts,
};
use serde::Serialize;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    sync::oneshot::Receiver,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::warn;

use super::{
    capture::Capture,
    reloader::{Reloader, blueprint},
};
use crate::{
    cluster::Cluster,
    config_file,
    control::{BackendProgress, OwnProgress, Request, Running},
    controller::{Freshness, Handle, Snapshot},
    instance::Instance,
};

const REQUEST_BYTES: u64 = 16 << 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// Connections wait in the socket's queue until it is served. The instance must be locked.
pub fn bind(instance: &Instance) -> Result<UnixListener> {
    let path = instance.socket();
    let _ = std::fs::remove_file(&path);
    UnixListener::bind(&path).with_context(|| format!("cannot listen on {}", path.display()))
}

/// What a request leaves to be held while it is answered, or for longer.
enum Held {
    /// Keeps a detached controller from ending.
    Life {
        _alive: Receiver<()>,
    },
    Capture(Capture),
}

pub struct Server {
    controller: Handle,
    reloader: Arc<Reloader>,
}

impl Server {
    pub fn new(controller: Handle, reloader: Arc<Reloader>) -> Arc<Self> {
        Arc::new(Self { controller, reloader })
    }

    pub async fn serve(self: Arc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((connection, _)) => drop(tokio::spawn(self.clone().converse(connection))),
                Err(error) => {
                    warn!("cannot accept a command: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, mut connection: UnixStream) {
        let mut held = None;
        let answer = async { self.answer(read_request(&mut connection).await?, &mut held).await };
        let refusal = |error| serde_json::to_vec(&Err::<(), _>(format!("{error:#}")));
        let answer = answer.await.or_else(refusal).unwrap_or_default();
        let _ = timeout(PATIENCE, connection.write_all(&answer)).await;
        if let Some(Held::Capture(capture)) = held {
            capture.keep(&self.controller, connection).await;
        }
    }

    async fn answer(&self, request: Request, held: &mut Option<Held>) -> Result<Vec<u8>> {
        match request {
            Request::Status => self.controller.status(Freshness::Swept, |it, _| encode(it)).await,
            Request::Reload { force } => encode(self.reloader.reload(force).await?),
            Request::Plan { file } => {
                let file = file.unwrap_or_else(|| self.reloader.file.clone());
                self.report(Freshness::Latest, move |state| {
                    let draft = match &state.cluster {
                        Some(cluster) => cluster.draft(&file, state.balancer.config())?,
                        None => config_file::load_draft(&file)?,
                    };
                    let blueprint = blueprint(draft, state)?;
                    Ok(state.balancer.plan(
                        &blueprint,
                        &state.facts(),
                        Some(state.stakes()),
                        state.now,
                    )?)
                })
                .await
            }
            Request::Flows(filter) => {
                self.report(Freshness::Latest, move |state| {
                    Ok(state.maps.tables(state.now).list(&state.balancer, &filter)?)
                })
                .await
            }
            Request::Drain { selection, drained } => {
                let Snapshot { balancer, cluster, .. } =
                    self.controller.snapshot(Freshness::Latest).await?;
                let Some(cluster) = cluster else {
                    return self.progress(self.controller.drain(selection, drained).await?).await;
                };
                let backends = balancer.select(&selection, drained)?;
                cluster.drain(&backends, drained).await?;
                self.progress(backends).await
            }
            Request::Cluster => {
                self.report(Freshness::Latest, |it| Ok(it.balancer.config().cluster.clone())).await
            }
            Request::Progress(backends) => self.progress(backends).await,
            Request::Standing { drained } => {
                if let Some(drained) = drained {
                    self.controller.drain_self(drained).await?;
                }
                self.report(Freshness::Latest, |state| {
                    let packets = state.maps.counters.all_forwarded();
                    Ok(OwnProgress { standing: state.standing.clone(), packets })
                })
                .await
            }
            Request::Explain(question) => {
                let explained = self.controller.visit(move |it| {
                    Ok(it.data_plane.scene(it.balancer, it.network, it.now).explain(&question)?)
                });
                encode(explained.await?)
            }
            Request::Patients => {
                let file = self.reloader.file.clone();
                let running =
                    |it: &Snapshot| Ok(Running { file, patients: Patient::all(&it.balancer) });
                self.report(Freshness::Latest, running).await
            }
            Request::Legend => {
                self.report(Freshness::Latest, |state| Ok(Legend::of(&state.balancer))).await
            }
            Request::CaptureSite => {
                encode(self.controller.visit(|it| Ok(it.data_plane.capture_site())).await?)
            }
            Request::Capture { program } => {
                *held = Some(Held::Capture(Capture::start(&self.controller, program).await?));
                encode(())
            }
            Request::Detach => {
                let farewell = self.controller.detach().await?;
                *held = Some(Held::Life { _alive: farewell.alive });
                encode(farewell.outcome?)
            }
        }
    }

    async fn progress(&self, backends: Drains) -> Result<Vec<u8>> {
        let cluster = self.controller.snapshot(Freshness::Latest).await?.cluster;
        let elsewhere = OptionFuture::from(cluster.as_deref().map(Cluster::may_send_to)).await;
        let is_busy =
            move |backend| elsewhere.as_ref().is_some_and(|may_send_to| may_send_to(backend));
        self.report(Freshness::Latest, move |state| Ok(progress(state, &backends, is_busy))).await
    }

    async fn report<T: Serialize>(
        &self,
        freshness: Freshness,
        build: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<Vec<u8>> {
        let state = self.controller.snapshot(freshness).await?;
        spawn_blocking(move || encode(build(&state)?)).await?
    }
}

async fn read_request(connection: &mut UnixStream) -> Result<Request> {
    let mut bytes = Vec::new();
    timeout(PATIENCE, connection.take(REQUEST_BYTES).read_to_end(&mut bytes)).await??;
    serde_json::from_slice(&bytes)
        .context("the controller does not understand this command; is it of another release?")
}

fn encode(answer: impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&Ok::<_, ()>(answer))?)
}

fn progress(
    state: &Snapshot,
    backends: &Drains,
    is_busy_elsewhere: impl Fn(BackendId) -> bool,
) -> Vec<BackendProgress> {
    let mut progress = Vec::new();
    for service in state.balancer.services() {
        let Some(names) = backends.get(&*service.state.name) else { continue };
        let busy = state.sync.as_ref().and_then(|sync| sync.busy.get(&service.state.name));
        let service_takes_new = service.members().any(|(_, member)| member.takes_new());
        let members =
            service.members_in_order().filter(|(_, member)| names.contains(&*member.name));
        progress.extend(members.map(|(_, member)| BackendProgress {
            service: service.state.name.to_string(),
            backend: member.name.to_string(),
            address: member.address,
            state: member.condition,
            packets: state.maps.counters.forwarded(member.counter()).packets,
            peer_reports: busy.and_then(|it| it.get(&member.endpoint())).copied().unwrap_or(0),
            service_takes_new,
            is_busy_elsewhere: is_busy_elsewhere(BackendId::of(
                &service.state.name,
                member.endpoint(),
            )),
        }));
    }
    progress
}

//! Carries [`lb_core::sync`]'s messages. It has a thread of its own, so that no flood of flows and
//! no slow peer delays a check or a change.

mod hub;
mod link;
mod tls;
mod worker;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result};
use hub::{Hub, InForce, Listed};
use lb_core::{
    config::{Config, ConfigError, SyncConfig},
    state::{Balancer, PeerNews},
    sync::SyncStatus,
};
use tls::Tls;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};
use tracing::error;
use worker::Channels;
pub use worker::Overview;

use crate::{
    dataplane::{DataPlane, Kernel},
    runtime,
};

const RETRY: Duration = Duration::from_secs(1);

/// The engine's end.
pub struct Synchronizer {
    kernel: Arc<Kernel>,
    /// The data plane has just been attached.
    is_cold: bool,
    /// `None` until a cluster has named its members.
    found_peers: Option<Vec<SocketAddr>>,
    running: Option<Running>,
}

struct Running {
    config: SyncConfig,
    is_clustered: bool,
    listener: TcpListener,
    in_force: watch::Sender<InForce>,
    listed: watch::Sender<Listed>,
    news: mpsc::Receiver<PeerNews>,
    /// News that could not be put in force, and when to try again.
    refused: Option<(PeerNews, Instant)>,
    overview: watch::Receiver<Arc<Overview>>,
    is_ready: bool,
    /// Last, so that the channels are closed by then.
    _thread: Joined,
}

struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

/// All that can fail in starting a worker. Empty if the one that runs will do, or none is wanted.
pub struct Prepared(Option<(TcpListener, Tls)>);

impl Synchronizer {
    pub fn new(kernel: Arc<Kernel>, is_cold: bool) -> Self {
        Self { kernel, is_cold, found_peers: None, running: None }
    }

    /// Call before `config` comes into force, and [`Synchronizer::configure`] after.
    pub fn prepare(&self, config: &Config) -> Result<Prepared> {
        let Some(SyncConfig { listen, key, .. }) = &config.sync else { return Ok(Prepared(None)) };
        let listener = match self.running.as_ref().filter(|it| *it.config.listen == **listen) {
            Some(running) if running.config.key == *key => return Ok(Prepared(None)),
            Some(running) => running.listener.try_clone()?,
            None => runtime::listen(**listen, self.running.as_ref().map(|it| &it.listener))
                .map_err(|error| {
                    let remedy = "write an address of this host, and a port that is free";
                    ConfigError::at(
                        &listen.location,
                        format!("[sync] cannot listen on {}: {error}; {remedy}", **listen),
                    )
                })?,
        };
        Ok(Prepared(Some((listener, Tls::new(key)?))))
    }

    pub fn configure(
        &mut self,
        Prepared(prepared): Prepared,
        balancer: &Balancer,
        data_plane: &DataPlane,
    ) {
        let (config, is_cold) = (balancer.config(), std::mem::take(&mut self.is_cold));
        match (&config.sync, prepared) {
            (None, _) => self.running = None,
            (Some(sync), None) => {
                self.running.iter_mut().for_each(|running| running.config = sync.clone());
            }
            (Some(sync), Some(prepared)) => {
                self.running = None;
                let started = self.start(sync, prepared, in_force(balancer, data_plane), is_cold);
                self.running = started.inspect_err(|it| error!("cannot share flows: {it:#}")).ok();
            }
        }
        self.running.iter_mut().for_each(|running| running.is_clustered = config.is_clustered());
        self.list_peers();
    }

    fn start(
        &self,
        config: &SyncConfig,
        (listener, tls): (TcpListener, Tls),
        state: InForce,
        is_cold: bool,
    ) -> Result<Running> {
        let listen = *config.listen;
        let status = SyncStatus {
            listen,
            ready: false,
            peers: Vec::new(),
            sent: 0,
            wrong_key_from: Vec::new(),
        };
        let (in_force, listed) = (watch::Sender::new(state), watch::Sender::default());
        let (overview_sender, overview) =
            watch::channel(Arc::new(Overview { status, busy: Default::default() }));
        let (news_sender, news) = mpsc::channel(1);
        let channels = Channels {
            in_force: in_force.subscribe(),
            listed: listed.subscribe(),
            news: news_sender,
            overview: overview_sender,
        };
        let (kernel, socket) = (self.kernel.clone(), listener.try_clone()?);
        let work = move || {
            let (updates, listed) = (channels.in_force.clone(), channels.listed.clone());
            Hub::new((listen, tls), kernel, updates, listed, is_cold)
                .and_then(|hub| worker::run(hub, socket, channels))
                .unwrap_or_else(|error| error!("cannot share flows: {error:#}"));
        };
        Ok(Running {
            config: config.clone(),
            is_clustered: false,
            listener,
            in_force,
            listed,
            news,
            refused: None,
            overview,
            is_ready: false,
            _thread: Joined(Some(thread::Builder::new().name("sync".into()).spawn(work)?)),
        })
    }

    /// Call with each state that comes into force.
    pub fn follow(&self, balancer: &Balancer, data_plane: &DataPlane) {
        if let Some(running) = &self.running {
            running.in_force.send_replace(in_force(balancer, data_plane));
        }
    }

    /// The members of a cluster. This balancer may be among them.
    pub fn set_found_peers(&mut self, peers: Vec<SocketAddr>) {
        self.found_peers = Some(peers);
        self.list_peers();
    }

    fn list_peers(&self) {
        let Some(running) = &self.running else { return };
        let found = self.found_peers.iter().flatten().filter(|_| running.is_clustered);
        let listed = Listed {
            peers: running.config.peers.iter().chain(found).copied().collect(),
            is_complete: !running.is_clustered || self.found_peers.is_some(),
        };
        running.listed.send_if_modified(|old| std::mem::replace(old, listed) != *old);
    }

    /// Whether it can take the peers' connections, or has given up waiting for them.
    pub fn is_ready(&self) -> bool {
        self.running.as_ref().is_none_or(|running| running.is_ready)
    }

    pub fn overview(&self) -> Option<Overview> {
        let running = self.running.as_ref()?;
        let mut overview = Overview::clone(&running.overview.borrow());
        overview.status.ready = running.is_ready;
        Some(overview)
    }

    /// Safe to cancel. The caller must then say what has become of it.
    pub async fn news(&mut self) -> Result<PeerNews> {
        let Some(running) = &mut self.running else { return std::future::pending().await };
        if let Some((_, at)) = running.refused {
            sleep_until(at).await;
        }
        match running.refused.take() {
            Some((news, _)) => Ok(news),
            None => running.news.recv().await.context("the sharing of flows has stopped"),
        }
    }

    pub fn conclude(&mut self, news: PeerNews, outcome: Result<()>) {
        let Some(running) = &mut self.running else { return };
        match outcome {
            Ok(()) => running.is_ready = news.is_ready,
            Err(error) => {
                error!("cannot follow the peers, and will try again: {error:#}");
                running.refused = Some((news, Instant::now() + RETRY));
            }
        }
    }
}

fn in_force(balancer: &Balancer, data_plane: &DataPlane) -> InForce {
    InForce {
        balancer: balancer.clone(),
        maps: data_plane.shared().clone(),
        header: data_plane.header(),
    }
}

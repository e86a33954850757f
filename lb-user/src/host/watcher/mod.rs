//! Keeps a picture of the host's links and of the way to each backend.

mod neighbours;
mod survey;

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lb_core::network::Network;
use rtnetlink::MulticastGroup::*;
use rustc_hash::FxHashSet;
use survey::{Stale, Survey};
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
};

use super::netlink::{
    nexthops::{NexthopEvents, Nexthops},
    queries::Netlink,
};

/// Reports beyond these are lost, and made again by the next packet that is too big.
const WAITING_REPORTS: usize = 1024;

#[derive(Clone, Default)]
pub struct Wanted {
    pub backends: FxHashSet<IpAddr>,
    /// The interfaces by which NAT's replies may leave. With any, all routes are wanted.
    pub reply_interfaces: Vec<String>,
}

impl Wanted {
    fn routes(&self) -> bool {
        !self.reply_interfaces.is_empty()
    }
}

/// Tells the watcher what routers say of the way to a backend.
#[derive(Clone)]
pub struct PathReports(mpsc::Sender<(IpAddr, u16)>);

impl PathReports {
    /// A tunnel's packet to `backend` met a hop that takes only `mtu` bytes. Never blocks.
    pub fn report(&self, backend: IpAddr, mtu: u16) {
        let _ = self.0.try_send((backend, mtu));
    }
}

pub struct Watcher {
    reports: PathReports,
    wanted: watch::Sender<Wanted>,
    pictures: watch::Receiver<Arc<Network>>,
    task: JoinHandle<Result<()>>,
}

impl Watcher {
    /// Returns with the first picture, which has no backends in it.
    pub async fn start() -> Result<(Self, Arc<Network>)> {
        // On the probes' thread, each of thousands of questions would wait behind all of them.
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("network").enable_all().build()?;
        // It serves until the process ends, and async code may not drop a runtime.
        Box::leak(Box::new(runtime)).spawn(Self::start_here()).await?
    }

    async fn start_here() -> Result<(Self, Arc<Network>)> {
        // Two sockets, so that a flood of events cannot crowd out an answer.
        let (questions, handle, _) = rtnetlink::new_connection().context("cannot open netlink")?;
        let groups =
            [Link, Neigh, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv4Rule, Ipv6Rule];
        let (subscription, _, events) =
            rtnetlink::new_multicast_connection(&groups).context("cannot open netlink")?;
        let nexthop_events = NexthopEvents::open().context("cannot open netlink")?;
        tokio::spawn(questions);
        tokio::spawn(subscription);

        let mut survey = Survey {
            netlink: Netlink { handle, nexthops: Nexthops::default() },
            network: Network::default(),
        };
        survey.refresh(&Wanted::default(), Stale::Routes).await?;
        let first = Arc::new(survey.network.clone());
        let (publish, pictures) = watch::channel(first.clone());
        let (wanted, wishes) = watch::channel(Wanted::default());
        let events = events.map(|(message, _)| message.payload);
        let (reports, reported) = mpsc::channel(WAITING_REPORTS);
        let task = tokio::spawn(survey.run(events, nexthop_events, wishes, reported, publish));
        Ok((Self { reports: PathReports(reports), wanted, pictures, task }, first))
    }

    pub fn path_reports(&self) -> PathReports {
        self.reports.clone()
    }

    pub fn watch(&self, wanted: Wanted) {
        self.wanted.send_replace(wanted);
    }

    /// Whether `network` has all that the kernel can tell at once.
    pub fn has_routes(&self, network: &Network) -> bool {
        let wanted = self.wanted.borrow();
        (network.has_routes || !wanted.routes())
            && wanted.backends.iter().all(|backend| network.paths.contains_key(backend))
    }

    /// Whether each of its next hops has answered, or been given up.
    pub fn has_neighbours(network: &Network) -> bool {
        network.next_hops().all(|next_hop| network.neighbours.contains_key(&next_hop))
    }

    /// The next picture that differs. Safe to cancel.
    pub async fn changed(&mut self) -> Result<Arc<Network>> {
        if self.pictures.changed().await.is_err() {
            (&mut self.task).await??;
        }
        Ok(self.pictures.borrow_and_update().clone())
    }
}

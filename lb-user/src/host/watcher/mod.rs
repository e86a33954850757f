//! Keeps a picture of the host's links and of the way to each backend.

mod neighbours;
mod survey;

use std::{net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lb_core::{config::Config, network::Network};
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
use crate::runtime::task::Worker;

/// Reports beyond these are lost, and made again by the next packet that is too big.
const WAITING_REPORTS: usize = 1024;

#[derive(Clone, Default)]
pub struct Wanted {
    backends: FxHashSet<IpAddr>,
    /// The interfaces by which NAT's replies may leave. With any, all routes are wanted.
    reply_interfaces: Vec<String>,
}

impl Wanted {
    pub fn add(&mut self, config: &Config, backends: impl IntoIterator<Item = IpAddr>) {
        self.backends.extend(backends);
        if config.has_nat() {
            self.reply_interfaces.extend(config.interfaces.iter().map(|name| name.value.clone()));
        }
    }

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
    _thread: Worker,
}

impl Watcher {
    /// Returns with the first picture, which has no backends in it.
    pub async fn start() -> Result<(Self, Arc<Network>)> {
        // On a shared thread, each of thousands of questions would wait behind all other tasks.
        let thread = Worker::start("network")?;
        let (publish, mut pictures) = watch::channel(Arc::default());
        let (wanted, wishes) = watch::channel(Wanted::default());
        let (reports, reported) = mpsc::channel(WAITING_REPORTS);
        let mut task = thread.runtime.spawn(Self::survey(wishes, reported, publish));
        let first = next_picture(&mut pictures, &mut task).await?;
        Ok((Self { reports: PathReports(reports), wanted, pictures, task, _thread: thread }, first))
    }

    async fn survey(
        wishes: watch::Receiver<Wanted>,
        reported: mpsc::Receiver<(IpAddr, u16)>,
        publish: watch::Sender<Arc<Network>>,
    ) -> Result<()> {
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
        publish.send_replace(Arc::new(survey.network.clone()));
        let events = events.map(|(message, _)| message.payload);
        survey.run(events, nexthop_events, wishes, reported, publish).await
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
        next_picture(&mut self.pictures, &mut self.task).await
    }
}

async fn next_picture(
    pictures: &mut watch::Receiver<Arc<Network>>,
    task: &mut JoinHandle<Result<()>>,
) -> Result<Arc<Network>> {
    if pictures.changed().await.is_err() {
        task.await??;
    }
    Ok(pictures.borrow_and_update().clone())
}

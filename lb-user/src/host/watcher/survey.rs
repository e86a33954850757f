//! The task that hears of changes, and reads again what they may have touched.

use std::{
    collections::hash_map::Entry,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, Stream, StreamExt};
use lb_core::network::Network;
use rtnetlink::{packet_core::NetlinkPayload, packet_route::RouteNetlinkMessage};
use tokio::{
    select,
    sync::{mpsc, watch},
    time::sleep,
};

use super::{WAITING_REPORTS, Wanted};
use crate::host::{
    netlink::{
        messages,
        nexthops::{NexthopEvents, Nexthops},
        queries::Netlink,
    },
    reserved_ports::ephemeral_range,
};

/// How often neighbours are confirmed when nothing happens.
const REFRESH: Duration = Duration::from_secs(4);

const RETRY: Duration = Duration::from_millis(500);

type Event = NetlinkPayload<RouteNetlinkMessage>;

/// How much of the picture must be read again.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Stale {
    Nothing,
    Neighbours,
    Routes,
}

pub struct Survey {
    pub netlink: Netlink,
    pub network: Network,
}

impl Survey {
    pub async fn run(
        mut self,
        mut events: impl Stream<Item = Event> + Unpin,
        nexthop_events: NexthopEvents,
        mut wanted: watch::Receiver<Wanted>,
        mut reports: mpsc::Receiver<(IpAddr, u16)>,
        publish: watch::Sender<Arc<Network>>,
    ) -> Result<()> {
        let mut refresh = tokio::time::interval(REFRESH);
        let (epoch, mut reported) = (Instant::now(), Vec::new());
        loop {
            let mut stale = select! {
                1.. = reports.recv_many(&mut reported, WAITING_REPORTS) => Stale::Nothing,
                event = events.next() => self.staleness(&event.context("netlink closed")?),
                () = nexthop_events.changed() => Stale::Routes,
                changed = wanted.changed() => changed.map(|()| Stale::Neighbours)?,
                _ = refresh.tick() => Stale::Neighbours,
            };
            while let Some(Some(event)) = events.next().now_or_never() {
                stale = stale.max(self.staleness(&event));
            }
            while nexthop_events.changed().now_or_never().is_some() {
                stale = Stale::Routes;
            }
            let Network { paths, path_mtus, .. } = &mut self.network;
            let mut is_lowered = false;
            for (backend, mtu) in reported.drain(..).filter(|(to, _)| paths.contains_key(to)) {
                is_lowered |= path_mtus.lower(backend, mtu, epoch.elapsed());
            }
            if stale == Stale::Nothing && !is_lowered {
                continue;
            }
            path_mtus.expire(epoch.elapsed());
            let started = Instant::now();
            let wanted = wanted.borrow_and_update().clone();
            // Descriptors may have run out, say. The last picture is then the best there is.
            while let Err(error) = self.refresh(&wanted, stale).await {
                tracing::warn!("{error:#}");
                sleep(RETRY).await;
                stale = Stale::Routes;
            }
            if **publish.borrow() != self.network {
                publish.send_replace(Arc::new(self.network.clone()));
            }
            // Routes and neighbours may change all the time. Following them must not take a core.
            sleep(REFRESH.min(started.elapsed() * 2)).await;
        }
    }

    fn staleness(&mut self, event: &Event) -> Stale {
        use RouteNetlinkMessage::{DelNeighbour, NewLink, NewNeighbour};
        if matches!(event, NetlinkPayload::InnerMessage(NewLink(_)) | NetlinkPayload::Overrun(_)) {
            self.network.link_events += 1;
        }
        let is_deletion = matches!(event, NetlinkPayload::InnerMessage(DelNeighbour(_)));
        let NetlinkPayload::InnerMessage(NewNeighbour(message) | DelNeighbour(message)) = event
        else {
            // Links, addresses, routes and rules, or events that were lost.
            return Stale::Routes;
        };
        let Some((key, seen)) = messages::neighbour(message) else { return Stale::Nothing };
        match self.network.neighbours.get(&key) {
            Some(known) if known.is_some() && *known == seen.mac && !is_deletion => Stale::Nothing,
            _ => Stale::Neighbours,
        }
    }

    pub async fn refresh(&mut self, wanted: &Wanted, stale: Stale) -> Result<()> {
        let Self { netlink, network } = self;
        network.ephemeral_ports = Some(ephemeral_range()?);
        if stale == Stale::Routes {
            network.links = netlink.links(network.links.keys().copied()).await?;
            let addresses = netlink.addresses().await?;
            network.own_addresses = Arc::new(addresses.iter().map(|address| address.own).collect());
            for address in addresses {
                network
                    .links
                    .entry(address.link)
                    .and_modify(|link| link.subnets.push(address.subnet));
            }
            netlink.nexthops = Nexthops::read()?;
            network.default_gateways = netlink.default_gateways().await?;
            network.paths.clear();
        }
        if stale == Stale::Routes || network.has_routes != wanted.routes() {
            network.routes =
                Arc::new(if wanted.routes() { netlink.routes().await? } else { Vec::new() });
            network.has_routes = wanted.routes();
        }
        network.paths.retain(|backend, _| wanted.backends.contains(backend));
        for &backend in &wanted.backends {
            if let Entry::Vacant(path) = network.paths.entry(backend) {
                path.insert(netlink.path(backend).await?);
            }
        }
        self.refresh_neighbours(wanted).await
    }
}

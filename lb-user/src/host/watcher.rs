//! Keeps a picture of the way to each backend. Forwarded packets never touch the kernel's
//! neighbour table, so this asks for each next hop itself, and asks again to keep it fresh.

use std::{
    collections::hash_map::Entry,
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, Stream, StreamExt};
use lb_core::network::Network;
use rtnetlink::{
    MulticastGroup::*,
    packet_core::NetlinkPayload,
    packet_route::{RouteNetlinkMessage, neighbour::NeighbourState},
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::{
    select,
    sync::{mpsc, watch},
    task::JoinHandle,
    time::sleep,
};

use super::{
    netlink::{self, Neighbour, Netlink},
    nexthops::{NexthopEvents, Nexthops},
    reserved_ports::ephemeral_range,
};

/// How often neighbours are confirmed when nothing happens.
const REFRESH: Duration = Duration::from_secs(4);

/// The kernel trusts a MAC address for up to 45 s. With this, [`REFRESH`] and three unanswered
/// probes, one that has changed is found within 12 s.
const TRUST: Duration = Duration::from_secs(5);

const RETRY: Duration = Duration::from_millis(500);

/// Reports beyond these are lost, and made again by the next packet that is too big.
const WAITING_REPORTS: usize = 1024;

type Event = NetlinkPayload<RouteNetlinkMessage>;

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

/// How much of the picture must be read again.
#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Stale {
    Nothing,
    Neighbours,
    Routes,
}

struct Survey {
    netlink: Netlink,
    network: Network,
}

impl Survey {
    async fn run(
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
        let Some((key, seen)) = netlink::neighbour(message) else { return Stale::Nothing };
        match self.network.neighbours.get(&key) {
            Some(known) if known.is_some() && *known == seen.mac && !is_deletion => Stale::Nothing,
            _ => Stale::Neighbours,
        }
    }

    async fn refresh(&mut self, wanted: &Wanted, stale: Stale) -> Result<()> {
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

    async fn refresh_neighbours(&mut self, wanted: &Wanted) -> Result<()> {
        use NeighbourState::{Delay, Failed, Incomplete, Noarp, Permanent, Probe, Reachable};
        let table = self.netlink.neighbours().await?;
        let mut neighbours = FxHashMap::default();
        // Any neighbour on these may be a client.
        let links = wanted.reply_interfaces.iter().filter_map(|name| self.network.link_named(name));
        let links: Vec<u32> = links.map(|(index, _)| index).collect();
        for (key, entry) in table.iter().filter(|(key, _)| links.contains(&key.0)) {
            if entry.mac.is_some() && entry.state != Noarp {
                neighbours.insert(*key, entry.mac);
            }
            if entry.state == NeighbourState::Stale {
                // If this fails, the entry is merely not confirmed.
                let _ = self.netlink.solicit(*key).await;
            }
        }
        for key in self.network.next_hops().collect::<FxHashSet<_>>() {
            // Nothing can answer there, and what was known is the best guess for when it is back.
            if !self.network.links.get(&key.0).is_some_and(|link| link.is_up) {
                neighbours.insert(key, self.network.neighbours.get(&key).copied().flatten());
                continue;
            }
            let entry = table.get(&key);
            let state = entry.map(|entry| entry.state);
            let mut known = match entry {
                Some(entry) if entry.state == Failed => Some(None),
                Some(entry) if entry.mac.is_some() || entry.state == Noarp => Some(entry.mac),
                // Flushed, or being resolved: what was known holds until that fails.
                _ => self.network.neighbours.get(&key).copied(),
            };
            // Merely soliciting a stale entry would add five seconds of delay.
            let is_doubtful = |entry: &&Neighbour| {
                matches!(entry.state, Reachable | Delay | NeighbourState::Stale)
                    && entry.unconfirmed > TRUST
            };
            if let Some(entry) = entry.filter(is_doubtful) {
                // If this fails, the entry is merely not confirmed.
                let _ = self.netlink.probe(key, entry).await;
            } else if !matches!(
                state,
                Some(Reachable | Permanent | Noarp | Incomplete | Delay | Probe)
            ) && let Err(error) = self.netlink.solicit(key).await
                && known.is_none()
            {
                tracing::warn!("cannot ask for the MAC address of {}: {error}", key.1);
                known = Some(None);
            }
            neighbours.extend(known.map(|mac| (key, mac)));
        }
        self.network.neighbours = neighbours;
        Ok(())
    }
}

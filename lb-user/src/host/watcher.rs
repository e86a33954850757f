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
use lb_core::network::{Network, Path};
use rtnetlink::{
    MulticastGroup::*,
    packet_core::NetlinkPayload,
    packet_route::{RouteNetlinkMessage, neighbour::NeighbourState},
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::{select, sync::watch, task::JoinHandle, time::sleep};

use super::netlink::{self, NeighbourKey, Netlink};

/// How often neighbours are confirmed when nothing happens.
const REFRESH: Duration = Duration::from_secs(4);

type Event = NetlinkPayload<RouteNetlinkMessage>;

pub struct Watcher {
    backends: watch::Sender<FxHashSet<IpAddr>>,
    pictures: watch::Receiver<Arc<Network>>,
    task: JoinHandle<Result<()>>,
}

impl Watcher {
    /// Returns with the first picture, which has no backends in it.
    pub async fn start() -> Result<(Self, Arc<Network>)> {
        // Two sockets, so that a flood of events cannot crowd out an answer.
        let (questions, handle, _) = rtnetlink::new_connection().context("cannot open netlink")?;
        let groups =
            [Link, Neigh, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv4Rule, Ipv6Rule];
        let (subscription, _, events) =
            rtnetlink::new_multicast_connection(&groups).context("cannot open netlink")?;
        tokio::spawn(questions);
        tokio::spawn(subscription);

        let mut survey = Survey { netlink: Netlink(handle), network: Network::default() };
        survey.refresh(&FxHashSet::default(), Stale::Routes).await?;
        let first = Arc::new(survey.network.clone());
        let (publish, pictures) = watch::channel(first.clone());
        let (backends, wanted) = watch::channel(FxHashSet::default());
        let events = events.map(|(message, _)| message.payload);
        let task = tokio::spawn(survey.run(events, wanted, publish));
        Ok((Self { backends, pictures, task }, first))
    }

    pub fn watch(&self, backends: FxHashSet<IpAddr>) {
        self.backends.send_replace(backends);
    }

    /// Whether `network` says, for every backend, how it is reached or that it is not.
    pub fn is_complete(&self, network: &Network) -> bool {
        self.backends.borrow().iter().all(|backend| match network.paths.get(backend) {
            Some(Path::Routed(route)) => {
                network.neighbours.contains_key(&route.neighbour(*backend))
            }
            path => path.is_some(),
        })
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
        mut wanted: watch::Receiver<FxHashSet<IpAddr>>,
        publish: watch::Sender<Arc<Network>>,
    ) -> Result<()> {
        let mut refresh = tokio::time::interval(REFRESH);
        loop {
            let mut stale = select! {
                event = events.next() => self.staleness(&event.context("netlink closed")?),
                changed = wanted.changed() => changed.map(|()| Stale::Neighbours)?,
                _ = refresh.tick() => Stale::Neighbours,
            };
            while let Some(Some(event)) = events.next().now_or_never() {
                stale = stale.max(self.staleness(&event));
            }
            if stale == Stale::Nothing {
                continue;
            }
            let started = Instant::now();
            let backends = wanted.borrow_and_update().clone();
            self.refresh(&backends, stale).await?;
            if **publish.borrow() != self.network {
                publish.send_replace(Arc::new(self.network.clone()));
            }
            // A router's routes change all the time. Following them must not take a core.
            if stale == Stale::Routes {
                sleep(started.elapsed() * 2).await;
            }
        }
    }

    fn staleness(&self, event: &Event) -> Stale {
        use RouteNetlinkMessage::{DelNeighbour, NewNeighbour};
        let NetlinkPayload::InnerMessage(NewNeighbour(message) | DelNeighbour(message)) = event
        else {
            // Links, addresses, routes and rules, or events that were lost.
            return Stale::Routes;
        };
        let Some((key, seen)) = netlink::neighbour(message) else { return Stale::Nothing };
        match self.network.neighbours.get(&key) {
            Some(known) if known.is_some() && *known == seen.mac => Stale::Nothing,
            _ => Stale::Neighbours,
        }
    }

    async fn refresh(&mut self, backends: &FxHashSet<IpAddr>, stale: Stale) -> Result<()> {
        let Self { netlink, network } = self;
        if stale == Stale::Routes {
            network.links = netlink.links().await?;
            network.own_addresses = Arc::new(netlink.own_addresses().await?);
            network.paths.clear();
        }
        network.paths.retain(|backend, _| backends.contains(backend));
        for &backend in backends {
            if let Entry::Vacant(path) = network.paths.entry(backend) {
                path.insert(netlink.path(backend).await?);
            }
        }
        self.refresh_neighbours().await
    }

    async fn refresh_neighbours(&mut self) -> Result<()> {
        use NeighbourState::{Delay, Failed, Incomplete, Noarp, Permanent, Probe, Reachable};
        let next_hops: FxHashSet<NeighbourKey> = (self.network.paths.iter())
            .filter_map(|(backend, path)| match path {
                Path::Routed(route) => Some(route.neighbour(*backend)),
                _ => None,
            })
            .collect();
        let table = self.netlink.neighbours().await?;
        let mut neighbours = FxHashMap::default();
        for key in next_hops {
            let entry = table.get(&key);
            let state = entry.map(|entry| entry.state);
            let mut known = match entry {
                Some(entry) if entry.state == Failed => Some(None),
                Some(entry) if entry.mac.is_some() || entry.state == Noarp => Some(entry.mac),
                // Flushed, or being resolved: what was known holds until that fails.
                _ => self.network.neighbours.get(&key).copied(),
            };
            if !matches!(state, Some(Reachable | Permanent | Noarp | Incomplete | Delay | Probe))
                && let Err(error) = self.netlink.solicit(key).await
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

//! Questions to the kernel about links, addresses, routes and neighbours.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    pin::pin,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use lb_core::network::{Link, Path, TableRoute};
use rtnetlink::{
    Error, Handle, RouteMessageBuilder,
    packet_route::{
        address::AddressAttribute,
        link::LinkMessage,
        neighbour::{NeighbourFlags, NeighbourState},
        route::{RouteAttribute, RouteFlags},
    },
};
use rustc_hash::FxHashMap;

use super::{
    messages::{Neighbour, NeighbourKey, link, neighbour, path, table_route},
    nexthops::Nexthops,
};

pub struct Address {
    pub link: u32,
    pub own: IpAddr,
    pub subnet: IpNet,
}

pub struct Netlink {
    pub handle: Handle,
    pub nexthops: Nexthops,
}

impl Netlink {
    /// A listing may miss a link while another is being deleted, so those that were `known`
    /// and are missing are asked for one by one.
    pub async fn links(&self, known: impl Iterator<Item = u32>) -> Result<BTreeMap<u32, Link>> {
        let entry = |message: LinkMessage| (message.header.index, link(message));
        let listing = self.handle.link().get().execute().map_ok(entry).try_collect();
        let mut links: BTreeMap<_, _> = listing.await.context("cannot list the interfaces")?;
        for index in known.filter(|index| !links.contains_key(index)).collect::<Vec<_>>() {
            let found =
                pin!(self.handle.link().get().match_index(index).execute()).try_next().await;
            links.extend(found.ok().flatten().map(entry));
        }
        Ok(links)
    }

    pub async fn addresses(&self) -> Result<Vec<Address>> {
        let messages = self.handle.address().get().execute();
        let addresses = messages.try_filter_map(async |message| {
            // On a point-to-point link `Address` is the peer's, and `Local` is ours.
            let (mut local, mut address) = (None, None);
            for attribute in message.attributes {
                match attribute {
                    AddressAttribute::Local(ip) => local = Some(ip),
                    AddressAttribute::Address(ip) => address = Some(ip),
                    _ => {}
                }
            }
            let (link, length) = (message.header.index, message.header.prefix_len);
            let subnet = address.or(local).and_then(|ip| IpNet::new(ip, length).ok());
            Ok(local.or(address).zip(subnet).map(|(own, net)| Address {
                link,
                own,
                subnet: net.trunc(),
            }))
        });
        addresses.try_collect().await.context("cannot list this host's addresses")
    }

    pub async fn path(&self, to: IpAddr) -> Result<Path> {
        let chosen = self.look_up(to, RouteFlags::empty(), None).await?;
        if chosen.routes().iter().all(|route| route.gateway.is_none()) {
            return Ok(chosen);
        }
        // The kernel chose one next hop. The table's entry has them all, but neither the address
        // to send from nor an MTU that was learnt.
        let mut routes = self.look_up(to, RouteFlags::FibMatch, None).await?.routes().to_vec();
        if routes.is_empty()
            || routes.len() == 1 && routes[0].neighbour(to) == chosen.routes()[0].neighbour(to)
        {
            return Ok(chosen);
        }
        for route in &mut routes {
            let by_interface = self.look_up(to, RouteFlags::empty(), Some(route.interface)).await?;
            if let Some(found) = by_interface.routes().first() {
                (route.source, route.mtu) = (found.source, found.mtu);
            }
        }
        Ok(Path::Routed(routes))
    }

    async fn look_up(&self, to: IpAddr, flags: RouteFlags, by: Option<u32>) -> Result<Path> {
        let mut question = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(to, IpNet::from(to).prefix_len())?
            .build();
        question.header.flags = flags;
        question.attributes.extend(by.map(RouteAttribute::Oif));
        match pin!(self.handle.route().get(question).execute()).try_next().await {
            Ok(Some(answer)) => Ok(path(answer, &self.nexthops)),
            // "Unreachable", "prohibited" and black holes all come as errors.
            Ok(None) | Err(Error::NetlinkError(_)) => Ok(Path::Routed(Vec::new())),
            Err(error) => Err(error).with_context(|| format!("cannot look up the route to {to}")),
        }
    }

    /// Found by asking for addresses that nobody has a route of their own for, since the whole
    /// table may be huge.
    pub async fn default_gateways(&self) -> Result<Vec<IpAddr>> {
        let mut gateways = Vec::new();
        for unassigned in [Ipv4Addr::new(240, 0, 0, 1).into(), Ipv6Addr::from(0x2000 << 112).into()]
        {
            gateways.extend(self.path(unassigned).await?.routes().iter().filter_map(|r| r.gateway));
        }
        Ok(gateways)
    }

    /// The main table, with the preferred of equal prefixes last.
    pub async fn routes(&self) -> Result<Vec<TableRoute>> {
        let messages =
            self.handle.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute();
        let routes =
            messages.try_filter_map(async |message| Ok(table_route(message, &self.nexthops)));
        let mut routes: Vec<_> = routes.try_collect().await.context("cannot list the routes")?;
        // Of equal metrics the kernel prefers the one that it lists first.
        routes.reverse();
        routes.sort_by_key(|(metric, _)| Reverse(*metric));
        Ok(routes.into_iter().map(|(_, route)| route).collect())
    }

    pub async fn neighbours(&self) -> Result<FxHashMap<NeighbourKey, Neighbour>> {
        let messages = self.handle.neighbours().get().execute();
        let neighbours = messages.try_filter_map(async |message| Ok(neighbour(&message)));
        neighbours.try_collect().await.context("cannot list the neighbours")
    }

    /// Has the kernel resolve or confirm a neighbour, as if it had a packet for it. This would
    /// turn a permanent entry into an ordinary one.
    pub async fn solicit(&self, (interface, address): NeighbourKey) -> Result<(), Error> {
        let request = self.handle.neighbours().add(interface, address);
        request.state(NeighbourState::None).flags(NeighbourFlags::Use).replace().execute().await
    }

    /// Has the kernel ask a neighbour that it still trusts whether it is there.
    pub async fn probe(
        &self,
        (interface, address): NeighbourKey,
        entry: &Neighbour,
    ) -> Result<(), Error> {
        let request = self.handle.neighbours().add(interface, address);
        // The kernel would clear the flags that are left out.
        request.state(NeighbourState::Probe).flags(entry.flags).replace().execute().await
    }
}

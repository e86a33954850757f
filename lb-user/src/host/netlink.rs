//! Questions to the kernel about links, addresses, routes and neighbours.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    pin::pin,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use lb_core::network::{Link, Mac, Path, Route, TableRoute};
use rtnetlink::{
    Error, Handle, RouteMessageBuilder,
    packet_route::{
        AddressFamily,
        address::AddressAttribute,
        link::{LinkAttribute, LinkLayerType, LinkMessage},
        neighbour::{
            NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
        },
        route::{
            RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric,
            RouteNextHopFlags, RouteType, RouteVia,
        },
    },
};
use rustc_hash::FxHashMap;

/// An interface's index, and an address on its link.
pub type NeighbourKey = (u32, IpAddr);

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub state: NeighbourState,
    pub mac: Option<Mac>,
}

pub struct Netlink(pub Handle);

impl Netlink {
    /// A listing may miss a link while another is being deleted, so those that were `known`
    /// and are missing are asked for one by one.
    pub async fn links(&self, known: impl Iterator<Item = u32>) -> Result<BTreeMap<u32, Link>> {
        let entry = |message: LinkMessage| (message.header.index, link(message));
        let listing = self.0.link().get().execute().map_ok(entry).try_collect();
        let mut links: BTreeMap<_, _> = listing.await.context("cannot list the interfaces")?;
        for index in known.filter(|index| !links.contains_key(index)).collect::<Vec<_>>() {
            let found = pin!(self.0.link().get().match_index(index).execute()).try_next().await;
            links.extend(found.ok().flatten().map(entry));
        }
        Ok(links)
    }

    pub async fn own_addresses(&self) -> Result<BTreeSet<IpAddr>> {
        let messages = self.0.address().get().execute();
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
            Ok(local.or(address))
        });
        addresses.try_collect().await.context("cannot list this host's addresses")
    }

    pub async fn path(&self, to: IpAddr) -> Result<Path> {
        let question = RouteMessageBuilder::<IpAddr>::new()
            .destination_prefix(to, IpNet::from(to).prefix_len())?
            .build();
        match pin!(self.0.route().get(question).execute()).try_next().await {
            Ok(Some(answer)) => Ok(path(answer)),
            // "Unreachable", "prohibited" and black holes all come as errors.
            Ok(None) | Err(Error::NetlinkError(_)) => Ok(Path::Unroutable),
            Err(error) => Err(error).with_context(|| format!("cannot look up the route to {to}")),
        }
    }

    /// The main table, with the preferred of equal prefixes last.
    pub async fn routes(&self) -> Result<Vec<TableRoute>> {
        let messages = self.0.route().get(RouteMessageBuilder::<IpAddr>::new().build()).execute();
        let routes = messages.try_filter_map(async |message| Ok(table_route(message)));
        let mut routes: Vec<_> = routes.try_collect().await.context("cannot list the routes")?;
        // Of equal metrics the kernel prefers the one that it lists first.
        routes.reverse();
        routes.sort_by_key(|(metric, _)| Reverse(*metric));
        Ok(routes.into_iter().map(|(_, route)| route).collect())
    }

    pub async fn neighbours(&self) -> Result<FxHashMap<NeighbourKey, Neighbour>> {
        let messages = self.0.neighbours().get().execute();
        let neighbours = messages.try_filter_map(async |message| Ok(neighbour(&message)));
        neighbours.try_collect().await.context("cannot list the neighbours")
    }

    /// Has the kernel resolve or confirm a neighbour, as if it had a packet for it. This would
    /// turn a permanent entry into an ordinary one.
    pub async fn solicit(&self, (interface, address): NeighbourKey) -> Result<(), Error> {
        let request = self.0.neighbours().add(interface, address);
        request.state(NeighbourState::None).flags(NeighbourFlags::Use).replace().execute().await
    }
}

fn link(message: LinkMessage) -> Link {
    let is_ethernet = message.header.link_layer_type == LinkLayerType::Ether;
    let mut link = Link { name: String::new(), mac: None, mtu: 0 };
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Address(mac) if is_ethernet => link.mac = mac.try_into().ok(),
            _ => {}
        }
    }
    link
}

fn path(message: RouteMessage) -> Path {
    match message.header.kind {
        RouteType::Unicast => {}
        RouteType::Local => return Path::Local,
        _ => return Path::Unroutable,
    }
    let mut route = Route { interface: 0, gateway: None, source: None, mtu: None };
    read_attributes(message.attributes, &mut route);
    Path::Routed(route)
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(v4) => Some(v4.into()),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    }
}

fn read_attributes(attributes: Vec<RouteAttribute>, route: &mut Route) {
    for attribute in attributes {
        match attribute {
            RouteAttribute::Oif(interface) => route.interface = interface,
            RouteAttribute::Gateway(gateway) => route.gateway = ip(&gateway),
            RouteAttribute::Via(RouteVia::Inet6(gateway)) => route.gateway = Some(gateway.into()),
            RouteAttribute::PrefSource(source) => route.source = ip(&source),
            RouteAttribute::Metrics(metrics) => {
                route.mtu = metrics.into_iter().find_map(|metric| match metric {
                    RouteMetric::Mtu(mtu @ 1..) => Some(mtu),
                    _ => None,
                });
            }
            RouteAttribute::MultiPath(hops) => {
                let unusable = RouteNextHopFlags::Dead | RouteNextHopFlags::Linkdown;
                if let Some(hop) = hops.into_iter().find(|hop| !hop.flags.intersects(unusable)) {
                    route.interface = hop.interface_index;
                    read_attributes(hop.attributes, route);
                }
            }
            _ => {}
        }
    }
}

/// With its metric.
fn table_route(message: RouteMessage) -> Option<(u32, TableRoute)> {
    let header = &message.header;
    let mut destination: IpAddr = match header.address_family {
        AddressFamily::Inet => Ipv4Addr::UNSPECIFIED.into(),
        AddressFamily::Inet6 => Ipv6Addr::UNSPECIFIED.into(),
        _ => return None,
    };
    if header.table != RouteHeader::RT_TABLE_MAIN
        || header.source_prefix_length != 0
        || header.tos != 0
    {
        return None;
    }
    let mut metric = 0;
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Priority(priority) => metric = *priority,
            _ => {}
        }
    }
    let prefix = IpNet::new(destination, header.destination_prefix_length).ok()?.trunc();
    let route = match path(message) {
        Path::Routed(route) => Some(route),
        _ => None,
    };
    Some((metric, TableRoute { prefix, route }))
}

pub fn neighbour(message: &NeighbourMessage) -> Option<(NeighbourKey, Neighbour)> {
    let (mut address, mut mac) = (None, None);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => {
                address = Some((*ip).into())
            }
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => {
                address = Some((*ip).into())
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.as_slice().try_into().ok(),
            _ => {}
        }
    }
    Some(((message.header.ifindex, address?), Neighbour { state: message.header.state, mac }))
}

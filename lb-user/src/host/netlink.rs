//! Questions to the kernel about links, addresses, routes and neighbours.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    pin::pin,
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use lb_core::network::{Kind, Link, Mac, Path, Route, TableRoute, Vlan};
use rtnetlink::{
    Error, Handle, RouteMessageBuilder,
    packet_route::{
        AddressFamily,
        address::AddressAttribute,
        link::{
            InfoData, InfoKind, InfoVlan, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType,
            LinkMessage,
        },
        neighbour::{
            NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
        },
        route::{
            RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
            RouteNextHopFlags, RouteType, RouteVia,
        },
    },
};
use rustc_hash::FxHashMap;

use super::nexthops::Nexthops;

/// An interface's index, and an address on its link.
pub type NeighbourKey = (u32, IpAddr);

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub state: NeighbourState,
    pub mac: Option<Mac>,
    /// Since the kernel last had proof that it is there.
    pub unconfirmed: Duration,
    flags: NeighbourFlags,
}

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

fn link(message: LinkMessage) -> Link {
    let is_ethernet = message.header.link_layer_type == LinkLayerType::Ether;
    let is_up = message.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
    let mut link = Link { is_up, ..Link::default() };
    let (mut other, mut namespace, mut infos) = (None, None, Vec::new());
    for attribute in message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name = name,
            LinkAttribute::Mtu(mtu) => link.mtu = mtu,
            LinkAttribute::Address(mac) if is_ethernet => link.mac = mac.try_into().ok(),
            LinkAttribute::CarrierChanges(count) => link.carrier_changes = count,
            LinkAttribute::Controller(master) => link.master = Some(master),
            LinkAttribute::Link(index) => other = Some(index),
            LinkAttribute::LinkNetNsId(id) => namespace = Some(id),
            LinkAttribute::LinkInfo(found) => infos = found,
            _ => {}
        }
    }
    for info in infos {
        link.kind = match info {
            LinkInfo::Kind(InfoKind::Veth) => {
                Kind::Veth { peer: other.take().unwrap_or(0), namespace }
            }
            LinkInfo::Kind(InfoKind::Tun) => Kind::Hardware,
            LinkInfo::Kind(InfoKind::Bond) => Kind::Bond,
            LinkInfo::Kind(InfoKind::Bridge) => Kind::Bridge,
            LinkInfo::Kind(_) => Kind::Virtual,
            LinkInfo::Data(InfoData::Vlan(attributes)) => Kind::Vlan(vlan(&attributes)),
            _ => continue,
        };
    }
    link.lower = other.filter(|_| namespace.is_none());
    link
}

fn vlan(attributes: &[InfoVlan]) -> Vlan {
    let mut vlan = Vlan { protocol: libc::ETH_P_8021Q as u16, id: 0 };
    for attribute in attributes {
        match *attribute {
            InfoVlan::Id(id) => vlan.id = id,
            InfoVlan::Protocol(protocol) => vlan.protocol = protocol.into(),
            _ => {}
        }
    }
    vlan
}

fn path(message: RouteMessage, nexthops: &Nexthops) -> Path {
    match message.header.kind {
        RouteType::Unicast => {}
        RouteType::Local => return Path::Local,
        _ => return Path::Routed(Vec::new()),
    }
    let shared = read_attributes(&message.attributes, Route::by(0));
    let hops = message.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::MultiPath(hops) => Some(hops),
        _ => None,
    });
    let object = message.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::NhId(id) => Some(*id),
        _ => None,
    });
    let hops = match (hops, object) {
        (Some(hops), _) => hops,
        // Without `nexthop_compat_mode` the kernel does not spell the object out.
        (None, Some(id)) if shared.interface == 0 => {
            return Path::Routed(nexthops.routes(id, shared));
        }
        (None, _) => return Path::Routed(vec![shared]),
    };
    let alive = hops.iter().filter(|hop| !hop.flags.contains(RouteNextHopFlags::Dead));
    let routes = alive.map(|hop| {
        let (interface, weight) = (hop.interface_index, u16::from(hop.hops) + 1);
        read_attributes(&hop.attributes, Route { interface, weight, ..shared })
    });
    Path::Routed(routes.collect())
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(v4) => Some(v4.into()),
        RouteAddress::Inet6(v6) => Some(v6.into()),
        _ => None,
    }
}

fn read_attributes(attributes: &[RouteAttribute], mut route: Route) -> Route {
    for attribute in attributes {
        match attribute {
            RouteAttribute::Oif(interface) => route.interface = *interface,
            RouteAttribute::Gateway(gateway) => route.gateway = ip(gateway),
            RouteAttribute::Via(RouteVia::Inet6(gateway)) => {
                route.gateway = Some((*gateway).into())
            }
            RouteAttribute::PrefSource(source) => route.source = ip(source),
            RouteAttribute::Metrics(metrics) => {
                route.mtu = metrics.iter().find_map(|metric| match *metric {
                    RouteMetric::Mtu(mtu @ 1..) => Some(mtu),
                    _ => None,
                });
            }
            _ => {}
        }
    }
    route
}

/// With its metric.
fn table_route(message: RouteMessage, nexthops: &Nexthops) -> Option<(u32, TableRoute)> {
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
    Some((metric, TableRoute { prefix, routes: path(message, nexthops).routes().to_vec() }))
}

pub fn neighbour(message: &NeighbourMessage) -> Option<(NeighbourKey, Neighbour)> {
    let (mut address, mut mac, mut unconfirmed) = (None, None, Duration::ZERO);
    for attribute in &message.attributes {
        match attribute {
            NeighbourAttribute::Destination(NeighbourAddress::Inet(ip)) => {
                address = Some((*ip).into())
            }
            NeighbourAttribute::Destination(NeighbourAddress::Inet6(ip)) => {
                address = Some((*ip).into())
            }
            // In hundredths of a second.
            NeighbourAttribute::CacheInfo(info) => {
                unconfirmed = Duration::from_millis(10) * info.confirmed
            }
            NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes.as_slice().try_into().ok(),
            _ => {}
        }
    }
    let (state, flags) = (message.header.state, message.header.flags);
    Some(((message.header.ifindex, address?), Neighbour { state, mac, unconfirmed, flags }))
}

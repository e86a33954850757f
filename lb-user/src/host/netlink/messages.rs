//! From the kernel's messages to links, routes and neighbours.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use ipnet::IpNet;
use lb_core::network::{Kind, Link, Mac, Path, Route, TableRoute, Vlan};
use rtnetlink::packet_route::{
    AddressFamily,
    link::{
        InfoData, InfoKind, InfoVlan, LinkAttribute, LinkFlags, LinkInfo, LinkLayerType,
        LinkMessage,
    },
    neighbour::{
        NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
    },
    route::{
        RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteNextHopFlags,
        RouteType, RouteVia,
    },
};

use super::nexthops::Nexthops;

/// An interface's index, and an address on its link.
pub type NeighbourKey = (u32, IpAddr);

#[derive(Clone, Copy)]
pub struct Neighbour {
    pub state: NeighbourState,
    pub mac: Option<Mac>,
    /// Since the kernel last had proof that it is there.
    pub unconfirmed: Duration,
    pub(super) flags: NeighbourFlags,
}

pub(super) fn link(message: LinkMessage) -> Link {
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

pub(super) fn path(message: RouteMessage, nexthops: &Nexthops) -> Path {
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
pub(super) fn table_route(message: RouteMessage, nexthops: &Nexthops) -> Option<(u32, TableRoute)> {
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

//! What the host knows of its links and of the way to each backend, and what follows from it.

mod announcements;
mod attach;
mod check;
#[cfg(test)]
mod example;
mod needs;
mod next_hop;
mod owned;
mod path_mtu;
pub mod port_list;
mod sync_address;
pub mod way_back;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::RangeInclusive,
    sync::Arc,
};

pub use announcements::{Announcements, Role, Taken};
pub use attach::{Inlet, Interface, Obstacle};
use ipnet::IpNet;
pub use needs::{Feature, Harm, Need, Place, Queues, Setting};
pub use next_hop::{NextHop, NoPath};
pub use owned::{Claim, Owned};
pub use path_mtu::PathMtus;
use rustc_hash::FxHashMap;

pub type Mac = [u8; 6];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// By interface index.
    pub links: BTreeMap<u32, Link>,
    /// Rises whenever the kernel reports on a link, be it of an offload that is not shown here.
    pub link_events: u64,
    /// What attaching has run into.
    pub obstacles: BTreeSet<Obstacle>,
    pub own_addresses: Arc<BTreeSet<IpAddr>>,
    /// By backend address.
    pub paths: FxHashMap<IpAddr, Path>,
    pub path_mtus: PathMtus,
    /// By interface index and address, for the next hops of `paths`. One that is absent is
    /// still being asked for, and `None` did not answer.
    pub neighbours: FxHashMap<(u32, IpAddr), Option<Mac>>,
    /// The main routing table, with the preferred of equal prefixes last. Only while NAT needs
    /// it; `neighbours` then has all that the host knows.
    pub routes: Arc<Vec<TableRoute>>,
    pub has_routes: bool,
    pub default_gateways: Vec<IpAddr>,
    /// The ports that the host picks from for its own connections.
    pub ephemeral_ports: Option<RangeInclusive<u16>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRoute {
    pub prefix: IpNet,
    /// One for each next hop, and none for a black hole and the like.
    pub routes: Vec<Route>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub name: String,
    /// `None` unless it is Ethernet.
    pub mac: Option<Mac>,
    pub mtu: u32,
    /// Switched on, and with a carrier.
    pub is_up: bool,
    /// Tells of a flap that was too short to see.
    pub carrier_changes: u32,
    pub kind: Kind,
    /// The device that it is a port of.
    pub master: Option<u32>,
    /// The device that it is stacked on, if that is in this namespace.
    pub lower: Option<u32>,
    /// Those of its addresses.
    pub subnets: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    /// A NIC, be it a virtual machine's, or a tap.
    #[default]
    Hardware,
    /// `namespace` is the kernel's number for the peer's, unless that is this one.
    Veth {
        peer: u32,
        namespace: Option<i32>,
    },
    Vlan(Vlan),
    Bond,
    Bridge,
    /// Any other device that the kernel makes up.
    Virtual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Vlan {
    /// 0x8100 or 0x88a8.
    pub protocol: u16,
    pub id: u16,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Path {
    /// The address is this host's.
    Local,
    /// One for each next hop, and none if the address is unreachable.
    Routed(Vec<Route>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub mtu: Option<u32>,
    /// Among the next hops of a multipath route.
    pub weight: u16,
}

impl Route {
    pub fn by(interface: u32) -> Self {
        Self { interface, gateway: None, source: None, mtu: None, weight: 1 }
    }

    pub fn neighbour(&self, backend: IpAddr) -> (u32, IpAddr) {
        (self.interface, self.gateway.unwrap_or(backend))
    }
}

impl Path {
    pub fn routes(&self) -> &[Route] {
        match self {
            Self::Local => &[],
            Self::Routed(routes) => routes,
        }
    }
}

impl Network {
    pub fn link_named(&self, name: &str) -> Option<(u32, &Link)> {
        self.links.iter().find(|(_, link)| link.name == name).map(|(index, link)| (*index, link))
    }

    pub fn name(&self, index: u32) -> &str {
        self.links.get(&index).map_or("an interface that is gone", |link| &link.name)
    }

    /// This host's, in the subnets of `link`.
    pub(crate) fn addresses_on(&self, link: &Link) -> impl Iterator<Item = IpAddr> {
        let within = |net: &IpNet| self.own_addresses.range(net.network()..=net.broadcast());
        link.subnets.iter().flat_map(within).copied()
    }

    /// The devices that `master` has as ports.
    pub fn ports(&self, master: u32) -> impl Iterator<Item = u32> {
        self.links.iter().filter(move |(_, link)| link.master == Some(master)).map(|(i, _)| *i)
    }

    /// `top`, and every device that its frames may have come through.
    pub fn stack(&self, top: u32) -> BTreeSet<u32> {
        let (mut stack, mut waiting) = (BTreeSet::new(), vec![top]);
        while let Some(device) = waiting.pop() {
            if stack.insert(device) {
                waiting.extend(self.ports(device));
                waiting.extend(self.links.get(&device).and_then(|link| link.lower));
            }
        }
        stack
    }

    /// The next hops of the backends and of the routes, with repeats.
    pub fn next_hops(&self) -> impl Iterator<Item = (u32, IpAddr)> {
        let of_backends = (self.paths.iter())
            .flat_map(|(backend, path)| path.routes().iter().map(|r| r.neighbour(*backend)));
        let routes = self.routes.iter().flat_map(|entry| &entry.routes);
        of_backends.chain(routes.filter_map(|route| Some((route.interface, route.gateway?))))
    }
}

/// `prefixes` are sorted and disjoint, as [`IpNet::aggregate`] leaves them.
fn covers(prefixes: &[IpNet], address: &IpAddr) -> bool {
    let candidate = prefixes.partition_point(|prefix| prefix.broadcast() < *address);
    prefixes.get(candidate).is_some_and(|prefix| prefix.contains(address))
}

pub(crate) fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// The address with that number in the family of `like`.
pub(crate) fn numbered(number: u128, like: IpAddr) -> IpAddr {
    match like {
        IpAddr::V4(_) => Ipv4Addr::from(number as u32).into(),
        IpAddr::V6(_) => Ipv6Addr::from(number).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::{example::ip, *};

    #[test]
    fn an_address_is_found_among_prefixes_of_both_families() {
        let prefixes = ["fd00::/64", "10.0.2.0/24", "10.0.0.7/32", "10.0.2.8/30"];
        let prefixes = IpNet::aggregate(&prefixes.map(|it| it.parse().unwrap()).into());
        for address in ["10.0.0.7", "10.0.2.0", "10.0.2.255", "fd00::1"] {
            assert!(covers(&prefixes, &ip(address)), "{address}");
        }
        for address in ["10.0.0.6", "10.0.1.0", "10.0.3.0", "::1", "fd01::"] {
            assert!(!covers(&prefixes, &ip(address)), "{address}");
        }
    }
}

//! What the host knows of the way to each backend, and what follows from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    ops::RangeInclusive,
    sync::Arc,
};

use ipnet::IpNet;
use lb_common::flow::Family;
use rustc_hash::FxHashMap;

use crate::{
    config::{At, Config, ConfigError, Forward, Listen},
    way_back::{FEWEST_PORTS, source_ports},
};

pub type Mac = [u8; 6];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// By interface index.
    pub links: BTreeMap<u32, Link>,
    pub own_addresses: Arc<BTreeSet<IpAddr>>,
    /// By backend address.
    pub paths: FxHashMap<IpAddr, Path>,
    /// By interface index and address, for the next hops of `paths`. One that is absent is
    /// still being asked for, and `None` did not answer.
    pub neighbours: FxHashMap<(u32, IpAddr), Option<Mac>>,
    /// The main routing table, with the preferred of equal prefixes last. Only while NAT needs
    /// it; `neighbours` then has all that the host knows.
    pub routes: Arc<Vec<TableRoute>>,
    pub has_routes: bool,
    /// The ports that the host picks from for its own connections.
    pub ephemeral_ports: Option<RangeInclusive<u16>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRoute {
    pub prefix: IpNet,
    /// `None` for a black hole and the like.
    pub route: Option<Route>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub name: String,
    /// `None` unless it is Ethernet.
    pub mac: Option<Mac>,
    pub mtu: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Path {
    /// The address is this host's.
    Local,
    Unroutable,
    Routed(Route),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Route {
    pub interface: u32,
    pub gateway: Option<IpAddr>,
    pub source: Option<IpAddr>,
    pub mtu: Option<u32>,
}

impl Route {
    pub fn neighbour(&self, backend: IpAddr) -> (u32, IpAddr) {
        (self.interface, self.gateway.unwrap_or(backend))
    }
}

/// How to send a frame towards a backend.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NextHop {
    pub to: Mac,
    pub from: Mac,
    /// The interface to leave by, if there is more than one.
    pub egress: Option<u32>,
    /// The longest packet that fits: before a tunnel's header, but after NAT.
    pub mtu: u16,
    /// The address that the host would send from.
    pub source: Option<IpAddr>,
}

/// Why packets cannot be sent to a backend.
#[derive(Clone, Debug, Default, PartialEq, thiserror::Error)]
pub enum NoPath {
    #[default]
    #[error("its next hop is not resolved yet")]
    Pending,
    #[error("it is an address of this host")]
    Local,
    #[error("this host has no route to it")]
    Unroutable,
    #[error("it is not on the link, but behind the router {0}")]
    OffLink(IpAddr),
    #[error("its route leaves by {0}, which is not in `interface`")]
    OtherInterface(Arc<str>),
    #[error("its next hop {0} does not answer ARP or neighbour discovery")]
    Silent(IpAddr),
    #[error("this host has no address of its family to send from; set `source`")]
    NoSource,
}

impl Network {
    pub fn link_named(&self, name: &str) -> Option<(u32, &Link)> {
        self.links.iter().find(|(_, link)| link.name == name).map(|(index, link)| (*index, link))
    }

    pub fn next_hop(
        &self,
        backend: IpAddr,
        forward: Forward,
        interfaces: &[At<String>],
    ) -> Result<NextHop, NoPath> {
        let route = match self.paths.get(&backend).ok_or(NoPath::Pending)? {
            Path::Local => return Err(NoPath::Local),
            Path::Unroutable => return Err(NoPath::Unroutable),
            Path::Routed(route) => route,
        };
        if let (Forward::L2, Some(router)) = (forward, route.gateway) {
            return Err(NoPath::OffLink(router));
        }
        let (from, egress, mtu) = self.exit(route, interfaces)?;
        let neighbour = route.neighbour(backend);
        let to = self.neighbours.get(&neighbour).ok_or(NoPath::Pending)?;
        let to = to.ok_or(NoPath::Silent(neighbour.1))?;

        let mtu = match forward {
            // What came in by the only interface fits through it.
            Forward::L2 if egress.is_none() => u16::MAX,
            _ => {
                mtu.saturating_sub(forward.tunnel().map_or(0, |t| t.overhead(Family::of(backend))))
            }
        };
        Ok(NextHop { to, from, egress, mtu, source: route.source })
    }

    /// The MAC address to send from, the interface if there is more than one, and the MTU.
    pub(crate) fn exit(
        &self,
        route: &Route,
        interfaces: &[At<String>],
    ) -> Result<(Mac, Option<u32>, u16), NoPath> {
        let link = self.links.get(&route.interface).ok_or(NoPath::Unroutable)?;
        let from = (link.mac.filter(|_| interfaces.iter().any(|name| name.value == link.name)))
            .ok_or_else(|| NoPath::OtherInterface(link.name.as_str().into()))?;
        let mtu = route.mtu.map_or(link.mtu, |mtu| mtu.min(link.mtu));
        Ok((
            from,
            (interfaces.len() > 1).then_some(route.interface),
            mtu.try_into().unwrap_or(u16::MAX),
        ))
    }

    /// Refuses what this host cannot serve, whatever its backends.
    pub fn check_host(&self, config: &Config) -> Result<(), ConfigError> {
        self.check_interfaces_and_listens(config)?;
        let Some(service) = config.services.iter().find(|s| s.forward == Forward::FullNat) else {
            return Ok(());
        };
        match (source_ports(config, self).len(), &self.ephemeral_ports) {
            (left @ ..FEWEST_PORTS, Some(ephemeral)) => Err(ConfigError::at(
                &service.listens[0].location,
                format!(
                    "service {:?}: full-nat needs {FEWEST_PORTS} source ports, but only {left} are \
                     left beside the listens and net.ipv4.ip_local_port_range, which is {}-{}; run \
                     `sysctl -w net.ipv4.ip_local_port_range='32768 60999'`, or listen on fewer \
                     ports of the addresses that it sends from",
                    service.name,
                    ephemeral.start(),
                    ephemeral.end()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Refuses interfaces that this host lacks, and listens that would take it over.
    fn check_interfaces_and_listens(&self, config: &Config) -> Result<(), ConfigError> {
        for name in &config.interfaces {
            let problem = match self.link_named(name) {
                Some((_, link)) if link.mac.is_some() => continue,
                Some(_) => "is not an Ethernet device",
                None => "does not exist",
            };
            let ethernet = self.links.values().filter(|link| link.mac.is_some());
            let known = crate::text::list(ethernet.map(|link| link.name.as_str()));
            let message = format!("interface {:?} {problem}; this host has: {known}", name.value);
            return Err(ConfigError::at(&name.location, message));
        }
        let mut listens = config.services.iter().flat_map(|service| &service.listens);
        match listens.find(|listen| {
            listen.ports() == Listen::ALL_PORTS && self.own_addresses.contains(&listen.address)
        }) {
            None => Ok(()),
            Some(listen) => Err(ConfigError::at(
                &listen.location,
                format!(
                    "\"{}\" would take every port of this host's own address, SSH and health \
                     checks included; list the ports, or use an address that is routed here",
                    listen.value
                ),
            )),
        }
    }

    /// Refuses backends that no change of health could make reachable.
    pub fn check_backends(&self, config: &Config) -> Result<(), ConfigError> {
        for service in &config.services {
            for backend in &service.backends {
                let Err(why) = self.next_hop(backend.address, service.forward, &config.interfaces)
                else {
                    continue;
                };
                let remedy = match (&why, service.forward) {
                    (NoPath::Local, _) => "run the backend on another host or in a namespace",
                    (NoPath::OtherInterface(_), _) => "add that interface, or change the route",
                    (NoPath::OffLink(_) | NoPath::Unroutable, Forward::L2) => {
                        "forward = \"l2\" reaches only backends on the link, so use \"ipip\""
                    }
                    _ => continue,
                };
                let message = format!("backend {}: {why}; {remedy}", backend.address);
                return Err(ConfigError::at(&backend.location, message));
            }
        }
        Ok(())
    }
}

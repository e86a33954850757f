//! What NAT needs of the host: the ports that it may send from, and the routing table in a form
//! that the XDP program can search.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use ipnet::IpNet;

use super::{Mac, Network, NextHop, Route, Vlan, covers, number, numbered};
use crate::config::{Config, Forward};

/// Fewer source ports than this are an error.
pub(super) const FEWEST_PORTS: usize = 1024;

#[derive(Default, PartialEq)]
pub struct WayBack {
    pub ports: Vec<u16>,
    /// For IPv4 and for IPv6. Each stretch begins where the one before it ends.
    pub(crate) stretches: [Vec<Stretch>; 2],
}

/// Addresses, up to `last`, that are all reached in one way.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stretch {
    pub last: u128,
    pub way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Way {
    Direct {
        to: Mac,
        from: Mac,
        egress: Option<u32>,
        vlan: Option<Vlan>,
        mtu: u16,
    },
    /// There is no route, it leaves by another interface, or its next hop is not resolved.
    Kernel,
}

/// What a prefix stands for. Of equal prefixes, the later kind here counts.
#[derive(Clone, Copy)]
enum Target<'a> {
    Routed(&'a [Route]),
    Own,
}

impl WayBack {
    pub fn new(config: &Config, network: &Network) -> Self {
        if !config.has_nat() {
            return Self::default();
        }
        let routes =
            network.routes.iter().map(|route| (route.prefix, Target::Routed(&route.routes)));
        let own = network.own_addresses.iter().map(|own| (IpNet::from(*own), Target::Own));
        let prefixes: BTreeMap<IpNet, Target> = routes.chain(own).collect();

        let neighbours = network.neighbours.keys().copied().collect();
        let stretches =
            [IpAddr::V4(Ipv4Addr::BROADCAST), Ipv6Addr::from(u128::MAX).into()].map(|end| {
                let mut walk =
                    Walk { config, network, neighbours: &neighbours, end, stretches: Vec::new() };
                walk.over(
                    prefixes.iter().filter(|(prefix, _)| prefix.addr().is_ipv4() == end.is_ipv4()),
                );
                walk.stretches
            });
        Self { ports: source_ports(config, network), stretches }
    }
}

fn sources(config: &Config) -> impl Iterator<Item = &IpNet> {
    let translated = config.services.iter().filter(|service| service.forward == Forward::FullNat);
    translated.flat_map(|service| &service.sources)
}

/// Those that the host does not pick for itself, and where no service would take the replies.
pub(super) fn source_ports(config: &Config, network: &Network) -> Vec<u16> {
    let sources = IpNet::aggregate(&sources(config).copied().collect());
    let is_source =
        |address: &IpAddr| network.own_addresses.contains(address) || covers(&sources, address);
    let listens = config.services.iter().flat_map(|service| &service.listens);
    let listened = listens.filter(|listen| is_source(&listen.address)).map(|listen| listen.ports());

    // By ranges, since this runs at each change of the network.
    let mut taken: Vec<_> = listened.chain(network.ephemeral_ports.clone()).collect();
    taken.sort_by_key(|ports| *ports.start());
    let (mut free, mut next) = (Vec::new(), 1024_u32);
    let taken = taken.iter().map(|ports| (u32::from(*ports.start()), u32::from(*ports.end())));
    for (first, last) in taken.chain([(1 << 16, 1 << 16)]) {
        free.extend((next..first).map(|port| port as u16));
        next = next.max(last + 1);
    }
    free
}

/// Goes through one family's addresses in order, turning nested prefixes into stretches.
struct Walk<'a> {
    config: &'a Config,
    network: &'a Network,
    neighbours: &'a BTreeSet<(u32, IpAddr)>,
    /// The family's last address.
    end: IpAddr,
    stretches: Vec<Stretch>,
}

impl Walk<'_> {
    /// `prefixes` are sorted by address, and then shortest first.
    fn over<'p>(&mut self, prefixes: impl Iterator<Item = (&'p IpNet, &'p Target<'p>)>) {
        let mut enclosing = vec![(number(self.end), Target::Routed(&[]))];
        for (prefix, target) in prefixes {
            let first = number(prefix.network());
            while let Some((last, target)) = enclosing.pop_if(|(last, _)| *last < first) {
                self.advance(last, target);
            }
            if let (Some(before), Some(&(_, target))) = (first.checked_sub(1), enclosing.last()) {
                self.advance(before, target);
            }
            enclosing.push((number(prefix.broadcast()), *target));
        }
        enclosing.into_iter().rev().for_each(|(last, target)| self.advance(last, target));
    }

    /// Gives the addresses up to `last` that have no way yet the way of `target`.
    fn advance(&mut self, last: u128, target: Target) {
        let routes = match target {
            Target::Routed(routes) => routes,
            Target::Own => &[],
        };
        let address = |number| numbered(number, self.end);
        let first = address(self.stretches.last().map_or(0, |stretch| stretch.last).min(last));
        let end = address(last);
        let on_link = routes.iter().filter(|route| route.gateway.is_none());
        let neighbours: BTreeSet<_> = on_link
            .flat_map(|r| self.neighbours.range((r.interface, first)..=(r.interface, end)))
            .map(|(_, address)| *address)
            .collect();
        let by_gateway: Vec<_> = routes.iter().filter(|r| r.gateway.is_some()).copied().collect();
        let otherwise = self.way(&by_gateway, end);
        for neighbour in neighbours {
            self.push(number(neighbour).saturating_sub(1), otherwise);
            self.push(number(neighbour), self.way(routes, neighbour));
        }
        self.push(last, otherwise);
    }

    fn way(&self, routes: &[Route], to: IpAddr) -> Way {
        let hop = |route: &Route| self.network.hop(route, to, &self.config.interfaces);
        match self.network.choose(routes, to, hop) {
            Ok((_, NextHop { to, from, egress, vlan, mtu, .. })) => {
                Way::Direct { to, from, egress, vlan, mtu }
            }
            Err(_) => Way::Kernel,
        }
    }

    fn push(&mut self, last: u128, way: Way) {
        match self.stretches.last_mut() {
            Some(stretch) if stretch.last >= last => {}
            Some(stretch) if stretch.way == way => stretch.last = last,
            _ => self.stretches.push(Stretch { last, way }),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::network::{Link, TableRoute};

    const FILE: &str = "interface = 'lan0'\n[service.web]\nlisten = '10.0.0.2:8080'\n\
                        forward = 'full-nat'\nbackends = '10.0.0.11'\nsource = '10.0.9.0/30'";

    #[test]
    fn each_address_takes_its_longest_prefix() {
        let config = crate::config::parse(FILE).unwrap();
        let address = |number: u32| IpAddr::from(Ipv4Addr::from(0x0a00_0000 + number));
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut network = Network::default();
            network.links.insert(
                1,
                Link {
                    name: "lan0".into(),
                    mac: Some([9; 6]),
                    mtu: 1500,
                    is_up: true,
                    ..Link::default()
                },
            );
            let hosts =
                (0..40).map(|_| random.u8(..)).map(|n| ((1, address(n.into())), Some([n; 6])));
            network.neighbours = hosts.collect();
            let routes = (0..random.usize(..12)).map(|_| TableRoute {
                prefix: IpNet::new(
                    address(random.u32(..256)),
                    [0, 24, 26, 28, 31, 32][random.usize(..6)],
                )
                .unwrap()
                .trunc(),
                routes: vec![Route {
                    gateway: random.bool().then(|| address(random.u32(..256))),
                    ..Route::by(1)
                }],
            });
            network.routes = Arc::new(routes.collect());

            let stretches = &WayBack::new(&config, &network).stretches[0];
            let way = |to| stretches.iter().find(|stretch| stretch.last >= number(to)).unwrap().way;
            assert_eq!(stretches.last().unwrap().last, u128::from(u32::MAX));
            for to in (0..257).map(address) {
                let matches = network.routes.iter().filter(|route| route.prefix.contains(&to));
                let route =
                    matches.max_by_key(|route| route.prefix.prefix_len()).map(|r| r.routes[0]);
                let mac = route.and_then(|route| *network.neighbours.get(&route.neighbour(to))?);
                let direct =
                    |to| Way::Direct { to, from: [9; 6], egress: None, vlan: None, mtu: 1500 };
                assert_eq!(way(to), mac.map_or(Way::Kernel, direct), "seed {seed}: {to}");
            }
        }
    }

    #[test]
    fn source_ports_avoid_the_hosts_and_the_services() {
        let network = Network {
            own_addresses: Arc::new([[10, 0, 0, 2].into()].into()),
            ephemeral_ports: Some(32768..=60999),
            ..Network::default()
        };
        let expected = (1024..8080).chain(8081..32768).chain(61000..=65535);
        assert!(
            source_ports(&crate::config::parse(FILE).unwrap(), &network).into_iter().eq(expected)
        );
    }
}

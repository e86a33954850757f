//! Which of a route's next hops a frame goes to, and how it leaves.

use std::{net::IpAddr, sync::Arc};

use lb_common::flow::Family;
use xxhash_rust::xxh3::xxh3_64;

use super::{Mac, Network, Path, Route, Vlan, number};
use crate::config::{At, Forward};

/// How to send a frame towards a backend.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NextHop {
    pub to: Mac,
    pub from: Mac,
    /// The attach point to leave by, if there is more than one.
    pub egress: Option<u32>,
    pub vlan: Option<Vlan>,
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
    #[error("its route leaves by {0}, which is down")]
    LinkDown(Arc<str>),
    #[error("its next hop {0} does not answer ARP or neighbour discovery")]
    Silent(IpAddr),
    #[error("this host has no address of its family to send from; set `source`")]
    NoSource,
}

impl Network {
    pub fn next_hop(
        &self,
        backend: IpAddr,
        forward: Forward,
        interfaces: &[At<String>],
    ) -> Result<NextHop, NoPath> {
        self.route_and_hop(backend, forward, interfaces).map(|(_, hop)| hop)
    }

    pub(crate) fn route_and_hop(
        &self,
        backend: IpAddr,
        forward: Forward,
        interfaces: &[At<String>],
    ) -> Result<(&Route, NextHop), NoPath> {
        let Path::Routed(routes) = self.paths.get(&backend).ok_or(NoPath::Pending)? else {
            return Err(NoPath::Local);
        };
        let (route, hop) =
            self.choose(routes, backend, |route| match (forward, route.gateway) {
                (Forward::L2, Some(router)) => Err(NoPath::OffLink(router)),
                _ => self.hop(route, backend, interfaces),
            })?;
        let mtu = match forward.tunnel() {
            Some(tunnel) => (self.path_mtus.of(backend).map_or(hop.mtu, |mtu| mtu.min(hop.mtu)))
                .saturating_sub(tunnel.overhead(Family::of(backend))),
            // What came in by the only interface fits through it.
            None if forward == Forward::L2 && interfaces.len() == 1 && route.mtu.is_none() => {
                u16::MAX
            }
            None => hop.mtu,
        };
        Ok((route, NextHop { mtu, ..hop }))
    }

    /// Draws one of the usable `routes` by weight. The draw is a rendezvous hash of `to`, so a
    /// next hop that fails or returns moves only its own share.
    pub(crate) fn choose<'r>(
        &self,
        routes: &'r [Route],
        to: IpAddr,
        hop: impl Fn(&Route) -> Result<NextHop, NoPath>,
    ) -> Result<(&'r Route, NextHop), NoPath> {
        if let [only] = routes {
            return Ok((only, hop(only)?));
        }
        let rank = |route: &Route, hop: &Result<NextHop, NoPath>| match hop {
            Ok(_) => score(route, to),
            // With none usable, the reason is that of the one nearest to working.
            Err(NoPath::Pending) => -1.0,
            Err(NoPath::Silent(_)) => -2.0,
            Err(NoPath::LinkDown(_)) => -3.0,
            Err(_) => -4.0,
        };
        let hops = routes.iter().map(|route| (route, hop(route)));
        let best = hops.max_by(|a, b| rank(a.0, &a.1).total_cmp(&rank(b.0, &b.1)));
        let (route, hop) = best.ok_or(NoPath::Unroutable)?;
        Ok((route, hop?))
    }

    /// By this route alone, and with the whole of its MTU.
    pub(crate) fn hop(
        &self,
        route: &Route,
        to: IpAddr,
        interfaces: &[At<String>],
    ) -> Result<NextHop, NoPath> {
        let link = self.links.get(&route.interface).ok_or(NoPath::Unroutable)?;
        let from = (link.mac.filter(|_| interfaces.iter().any(|name| name.value == link.name)))
            .ok_or_else(|| NoPath::OtherInterface(link.name.as_str().into()))?;
        if !link.is_up {
            return Err(NoPath::LinkDown(link.name.as_str().into()));
        }
        let neighbour = route.neighbour(to);
        let to = self.neighbours.get(&neighbour).ok_or(NoPath::Pending)?;
        let (device, vlan) = self.attach_point(route.interface);
        let is_alone = interfaces.len() == 1
            || self.interfaces(interfaces).all(|interface| interface.device == device);
        let mtu = route.mtu.map_or(link.mtu, |mtu| mtu.min(link.mtu));
        Ok(NextHop {
            to: to.ok_or(NoPath::Silent(neighbour.1))?,
            from,
            egress: (!is_alone).then_some(device),
            vlan,
            mtu: mtu.try_into().unwrap_or(u16::MAX),
            source: route.source,
        })
    }
}

/// Positive, and the highest of several with a chance in proportion to the route's weight.
fn score(route: &Route, to: IpAddr) -> f64 {
    let key = [number(to), route.gateway.map_or(0, number), route.interface.into()];
    let uniform = ((xxh3_64(bytemuck::cast_slice(&key)) >> 12) as f64 + 0.5) / (1_u64 << 52) as f64;
    f64::from(route.weight) / -uniform.ln()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::example::*, *};

    /// Through the router at .1 of that link, whose MAC address is 100 more than the link's.
    fn via(network: &mut Network, link: u32, weight: u16) -> Route {
        let gateway = IpAddr::from([10, 0, link as u8, 1]);
        network.neighbours.insert((link, gateway), Some([100 + link as u8; 6]));
        Route { gateway: Some(gateway), weight, ..Route::by(link) }
    }

    #[test]
    fn frames_leave_by_the_attach_point_with_their_tag() {
        let (mut network, backend) = (host(), ip("10.9.0.1"));
        let route = via(&mut network, 2, 1);
        network.paths.insert(backend, Path::Routed(vec![route]));
        network.path_mtus.lower(backend, 1400, Duration::ZERO);
        let hop = |names| network.next_hop(backend, Forward::Ipip, &config(names, "").interfaces);
        let (to, from, vlan) = ([102; 6], [2; 6], Some(tag(10)));
        let alone = NextHop { to, from, egress: None, vlan, mtu: 1380, source: None };
        assert_eq!(hop("['lan0.10', 'lan0.20']"), Ok(alone));
        assert_eq!(hop("['lan0.10', 'bond0']"), Ok(NextHop { egress: Some(LAN), ..alone }));
    }

    #[test]
    fn backends_spread_by_weight_and_only_a_failed_hops_move() {
        let (mut network, config) = (host(), config("['lan0', 'lan0.10', 'lan0.20']", ""));
        let routes = [(1, 1), (2, 1), (3, 2), (BOND, 9)].map(|(l, w)| via(&mut network, l, w));
        let backends: Vec<_> = (0..2000_u32).map(|n| IpAddr::from(n.to_be_bytes())).collect();
        network.paths = backends.iter().map(|b| (*b, Path::Routed(routes.into()))).collect();
        let links = |network: &Network| -> Vec<_> {
            let hop =
                |backend: &IpAddr| network.next_hop(*backend, Forward::Ipip, &config.interfaces);
            backends.iter().map(|backend| hop(backend).map(|hop| hop.from[0])).collect()
        };
        let before = links(&network);
        for (link, share) in [(1, 500), (2, 500), (3, 1000)] {
            let count = before.iter().filter(|chosen| **chosen == Ok(link)).count();
            assert!(count.abs_diff(share) < 80, "{count} by link {link}");
        }

        network.neighbours.insert((1, ip("10.0.1.1")), None);
        for (before, after) in before.iter().zip(links(&network)) {
            assert!(matches!(after, Ok(2 | 3)) && (*before == Ok(1) || *before == after));
        }
        network.links.values_mut().skip(1).for_each(|link| link.is_up = false);
        assert_eq!(links(&network)[0], Err(NoPath::Silent(ip("10.0.1.1"))));
    }
}

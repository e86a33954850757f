//! The addresses that Turnout uses and the host does not hold, and which of them it claims.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::{Mac, Network, covers, number, numbered};
use crate::config::{Config, ConfigError, Forward, ServiceConfig};

/// Only so many of a `source` prefix's last bits ever vary.
const VARYING_BITS: u8 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owned {
    pub first: IpAddr,
    pub last: IpAddr,
    pub claim: Option<Claim>,
}

/// ARP and neighbour discovery on this link are answered with this address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Claim {
    pub link: u32,
    pub mac: Mac,
}

impl Owned {
    pub fn count(&self) -> usize {
        (number(self.last) - number(self.first)) as usize + 1
    }

    pub fn addresses(self) -> impl Iterator<Item = IpAddr> + Clone {
        (number(self.first)..=number(self.last)).map(move |n| numbered(n, self.first))
    }
}

impl Network {
    /// Every `source` address that the host does not hold, and every service address that is
    /// claimed. Sorted and disjoint.
    pub fn owned(&self, config: &Config) -> Vec<Owned> {
        let sources = config.services.iter().flat_map(|service| sources(service));
        let sources = IpNet::aggregate(&sources.map(|(_, used)| used).collect());
        let subnets = if config.claim { self.subnets(config) } else { Vec::new() };
        let listens = config.services.iter().flat_map(|service| &service.listens);
        let listens: BTreeSet<_> = (listens.map(|listen| listen.address))
            .filter(|address| claim(&subnets, *address).is_some())
            .filter(|address| !covers(&sources, address))
            .collect();
        if sources.is_empty() && listens.is_empty() {
            return Vec::new();
        }
        let mut unclaimable = self.backends_and_gateways(config);
        unclaimable.extend(subnets.iter().flat_map(|(subnet, _)| reserved(*subnet)));
        // Ownership can change only at one of these, or right after it.
        let mut edges = &unclaimable | &*self.own_addresses;
        edges.extend(subnets.iter().flat_map(|(net, _)| [net.network(), net.broadcast()]));

        let listens = listens.into_iter().filter(|address| !unclaimable.contains(address));
        let mut owned = Vec::new();
        for prefix in sources.iter().copied().chain(listens.map(IpNet::from)) {
            let pieces =
                cut(prefix, &edges).filter(|(first, _)| !self.own_addresses.contains(first));
            owned.extend(pieces.map(|(first, last)| {
                let claim = claim(&subnets, first).filter(|_| !unclaimable.contains(&first));
                Owned { first, last, claim }
            }));
        }
        owned.sort();
        owned.dedup_by(|next, run| {
            let continues = run.claim == next.claim
                && run.last.is_ipv4() == next.first.is_ipv4()
                && number(run.last) + 1 == number(next.first);
            if continues {
                run.last = next.last;
            }
            continues
        });
        owned
    }

    /// Refuses to claim a backend's or a gateway's address, or to send from one that no host on
    /// the link may have.
    pub fn check_owned(&self, config: &Config) -> Result<(), ConfigError> {
        let (subnets, taken) = (self.subnets(config), self.backends_and_gateways(config));
        let clash = |prefix: IpNet| {
            let address = *taken.range(prefix.network()..=prefix.broadcast()).find(|address| {
                config.claim
                    && claim(&subnets, **address).is_some()
                    && !self.own_addresses.contains(address)
            })?;
            let is_backend = backends(config).any(|backend| backend == address);
            Some((address, if is_backend { "a backend" } else { "a gateway" }))
        };
        for service in &config.services {
            for listen in &service.listens {
                if let Some((address, holder)) = clash(listen.address.into()) {
                    let message = format!(
                        "{address} is {holder}'s address, and claiming it would cut that off; \
                         listen on a free address, or set claim = false"
                    );
                    return Err(ConfigError::at(&listen.location, message));
                }
            }
            for (source, used) in sources(service) {
                let reserved = subnets.iter().flat_map(|(subnet, _)| reserved(*subnet));
                // Nothing is sent back to a tunnel's source, but a broadcast is dropped on sight.
                let mut unusable = reserved.filter(|address| {
                    service.forward == Forward::FullNat
                        || subnets.iter().any(|(subnet, _)| subnet.broadcast() == *address)
                });
                let unusable = unusable.find(|address| used.contains(address));
                let unusable = unusable.map(|address| (address, "the subnet itself"));
                if let Some((address, holder)) = clash(used).or(unusable) {
                    let message = format!(
                        "service {:?}: source {source} includes {address}, which belongs to \
                         {holder}; use addresses that are free",
                        service.name
                    );
                    return Err(ConfigError::at(&service.listens[0].location, message));
                }
            }
        }
        Ok(())
    }

    /// Those with an address that is claimed on a link that is up.
    pub fn claimed_subnets(&self, config: &Config) -> BTreeSet<IpNet> {
        let (subnets, owned) = (self.subnets(config), self.owned(config));
        let is_claimed = |(subnet, claim): &&(IpNet, Claim)| {
            self.links.get(&claim.link).is_some_and(|link| link.is_up)
                && owned.iter().any(|run| run.claim == Some(*claim) && subnet.contains(&run.first))
        };
        subnets.iter().filter(is_claimed).map(|(subnet, _)| subnet.trunc()).collect()
    }

    /// Of the configured interfaces, longest first.
    fn subnets(&self, config: &Config) -> Vec<(IpNet, Claim)> {
        let mut subnets = Vec::new();
        for interface in self.interfaces(&config.interfaces) {
            let Some(mac) = interface.link.mac else { continue };
            let claim = Claim { link: interface.index, mac };
            subnets.extend(interface.link.subnets.iter().map(|subnet| (*subnet, claim)));
        }
        subnets.sort_by_key(|(subnet, _)| std::cmp::Reverse(subnet.prefix_len()));
        subnets
    }

    fn backends_and_gateways(&self, config: &Config) -> BTreeSet<IpAddr> {
        let routes = self.paths.values().flat_map(|path| path.routes());
        let routes = routes.chain(self.routes.iter().flat_map(|entry| &entry.routes));
        let mut addresses: BTreeSet<_> = backends(config).collect();
        addresses.extend(routes.filter_map(|route| route.gateway));
        addresses.extend(&self.default_gateways);
        addresses
    }
}

fn backends(config: &Config) -> impl Iterator<Item = IpAddr> {
    config.services.iter().flat_map(|service| &service.backends).map(|backend| backend.address)
}

/// Each as it was written, and the part of it that is used.
fn sources(service: &ServiceConfig) -> impl Iterator<Item = (IpNet, IpNet)> {
    let sends = service.forward == Forward::FullNat || service.forward.tunnel().is_some();
    service.sources.iter().filter(move |_| sends).map(|source| {
        let length = source.prefix_len().max(source.max_prefix_len() - VARYING_BITS);
        (*source, IpNet::new_assert(source.network(), length))
    })
}

fn claim(subnets: &[(IpNet, Claim)], address: IpAddr) -> Option<Claim> {
    subnets.iter().find(|(subnet, _)| subnet.contains(&address)).map(|(_, claim)| *claim)
}

/// The network and broadcast addresses; in IPv6, the routers' anycast address. A subnet of two
/// has none (RFC 3021, RFC 6164).
fn reserved(subnet: IpNet) -> impl Iterator<Item = IpAddr> {
    let count = match subnet {
        _ if subnet.max_prefix_len() - subnet.prefix_len() < 2 => 0,
        IpNet::V4(_) => 2,
        IpNet::V6(_) => 1,
    };
    [subnet.network(), subnet.broadcast()].into_iter().take(count)
}

/// The first and last address of each piece, where each of `edges` is a piece of its own.
fn cut(prefix: IpNet, edges: &BTreeSet<IpAddr>) -> impl Iterator<Item = (IpAddr, IpAddr)> {
    let (first, last) = (prefix.network(), prefix.broadcast());
    let mut ends = BTreeSet::from([number(last)]);
    for edge in edges.range(first..=last) {
        ends.extend((*edge > first).then(|| number(*edge) - 1));
        ends.insert(number(*edge));
    }
    let mut next = number(first);
    ends.into_iter().map(move |end| {
        let start = std::mem::replace(&mut next, end.wrapping_add(1));
        (numbered(start, first), numbered(end, first))
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn service(top: &str, listen: &str, source: &str) -> Config {
        let service = format!(
            "{top}\n[service.web]\nlisten = {listen}\nforward = 'full-nat'\n\
             backends = ['10.0.1.11', 'fd00:1::11']\nsource = {source}"
        );
        config("['lan0', 'lan0.10']", &service)
    }

    fn owned(config: &Config) -> Vec<String> {
        let text = |Owned { first, last, claim }| match claim {
            Some(Claim { link, mac }) if mac == [link as u8; 6] => {
                format!("{first}-{last} on {link}")
            }
            _ => format!("{first}-{last}"),
        };
        host().owned(config).into_iter().map(text).collect()
    }

    #[test]
    fn addresses_in_a_configured_subnet_are_claimed() {
        let listen =
            "['10.0.2.80:80', '10.0.2.80:81', '10.0.3.80:80', '10.0.1.2:80', '[fd00:1::80]:80']";
        let source = "['10.9.0.0/30', '10.0.2.64/28', 'fd00:1:0:0:1::/80']";
        let (routed, wide) = ("10.9.0.0-10.9.0.3", "fd00:1:0:0:1::-fd00:1::1:0:0:ffff");
        assert_eq!(
            owned(&service("", listen, source)),
            [
                "10.0.2.64-10.0.2.80 on 2",
                routed,
                "fd00:1::80-fd00:1::80 on 1",
                &format!("{wide} on 1")
            ]
        );
        assert_eq!(
            owned(&service("claim = false", listen, source)),
            ["10.0.2.64-10.0.2.79", routed, wide]
        );
    }

    #[test]
    fn what_belongs_to_others_is_never_claimed() {
        let expected = [
            "10.0.0.0-10.0.1.1",
            "10.0.1.3-10.0.1.10 on 1",
            "10.0.1.11-10.0.1.11",
            "10.0.1.12-10.0.1.254 on 1",
            "10.0.1.255-10.0.1.255",
        ];
        assert_eq!(owned(&service("", "'192.0.2.1:80'", "'10.0.0.0/23'")), expected);
    }

    #[test]
    fn a_clash_is_refused() {
        for (listen, source, expected) in [
            ("'10.0.1.1:80'", "'10.9.0.1'", "10.0.1.1 is a gateway's address"),
            ("'192.0.2.1:80'", "'10.0.1.8/29'", "includes 10.0.1.11, which belongs to a backend"),
            (
                "'192.0.2.1:80'",
                "'10.0.1.240/28'",
                "includes 10.0.1.255, which belongs to the subnet",
            ),
        ] {
            let error = host().check_owned(&service("", listen, source)).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
        let unclaimed = service("claim = false", "'10.0.1.1:80'", "'10.9.0.1'");
        assert_eq!(host().check_owned(&unclaimed), Ok(()));
    }
}

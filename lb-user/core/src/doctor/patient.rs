//! A backend as one of a service's addresses reaches it, and the packets that test that.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use lb_common::{flow::Family, tunnel::Tunnel};
use serde::{Deserialize, Serialize};

use crate::{
    checks::itinerary::{ServiceAddress, Via},
    config::{Config, Forward, Listen, Protocol},
    image::Terrain,
    network::{Mac, Network, NoPath},
    state::Balancer,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patient {
    pub service: String,
    pub backend: String,
    pub address: IpAddr,
    pub forward: Forward,
    /// Where clients' packets are addressed when they arrive: with NAT, the backend itself.
    pub target: SocketAddr,
    /// Whether a server should accept TCP connections at the `target`.
    pub should_accept: bool,
    /// The backend's entry in `source`, for a tunnel.
    pub source: Option<IpNet>,
}

/// How a packet gets to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Approach {
    pub interface: u32,
    /// To and from.
    pub macs: [Mac; 2],
    pub wrapping: Option<Wrapping>,
    /// An address of this host, to which answers come.
    pub client: IpAddr,
    pub target: SocketAddr,
    /// Unwrapped, the packet must be for the host that has it, and may not be routed on.
    pub is_last_hop: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Wrapping {
    pub tunnel: Tunnel,
    pub from: IpAddr,
    pub to: IpAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trial {
    /// A ping and a SYN, since a firewall may let only one of them in.
    Small(Approach),
    /// The same, in IP packets of this length.
    FullSize(Approach, u16),
    /// ARP or neighbour discovery for the target.
    Neighbour(Approach),
}

/// The trials of one backend. One is missing if this host cannot make it.
#[derive(Default)]
pub struct Trials {
    pub own_address: Option<Trial>,
    pub clients_path: Option<Trial>,
    pub full_size: Option<Trial>,
    /// On the link, the service's address without any tunnel.
    pub unwrapped: Option<Trial>,
    pub neighbour: Option<Trial>,
}

impl Patient {
    pub fn all(balancer: &Balancer) -> Vec<Self> {
        let mut patients = Vec::new();
        for service in balancer.services() {
            // One for each address: TCP's if there is one, and else that of a named port.
            let mut listens: Vec<Listen> =
                service.config.listens.iter().map(|it| it.value).collect();
            let is_nat = service.config.forward.is_nat();
            let address = |listen: &Listen| (!is_nat).then_some(listen.address);
            listens.sort_by_key(|it| (address(it), it.protocol, it.named_port().is_none()));
            listens.dedup_by_key(|listen| address(listen));
            let members = service.members_in_order().filter(|(_, member)| !member.is_removed());
            for (_, member) in members {
                patients.extend(listens.iter().map(|listen| Self {
                    service: service.state.name.to_string(),
                    backend: member.name.to_string(),
                    address: member.address,
                    forward: service.config.forward,
                    target: SocketAddr::new(
                        address(listen).unwrap_or(member.address),
                        member.port.unwrap_or(listen.first_port),
                    ),
                    should_accept: listen.protocol == Protocol::Tcp
                        && member.port.or(listen.named_port()).is_some(),
                    source: service.setup_of(member).tunnel_source(member),
                }));
            }
        }
        patients
    }

    /// For each of `patients`.
    pub fn trials(
        patients: &[Self],
        config: &Config,
        network: &Network,
    ) -> Vec<Result<Trials, NoPath>> {
        let mut terrain = Terrain::default();
        terrain.add(config);
        patients.iter().map(|patient| patient.plan(&terrain, network)).collect()
    }

    fn plan(&self, terrain: &Terrain, network: &Network) -> Result<Trials, NoPath> {
        let approach = |forward, target| self.approach(terrain, network, forward, target);
        let small = |found: Option<(Approach, u16)>| found.map(|(it, _)| Trial::Small(it));
        let path = approach(self.forward, self.target)?;
        let mut trials = Trials {
            clients_path: small(path),
            full_size: path.map(|(approach, length)| Trial::FullSize(approach, length)),
            ..Trials::default()
        };
        if !self.forward.is_nat() {
            let own = SocketAddr::new(self.address, self.target.port());
            trials.own_address = small(approach(Forward::Dnat, own)?);
            let on_link = approach(Forward::L2, self.target).ok().flatten();
            trials.unwrapped = small(on_link);
            trials.neighbour = on_link.map(|(approach, _)| Trial::Neighbour(approach));
        }
        Ok(trials)
    }

    /// With the length of the longest packet that the balancer would send that way.
    fn approach(
        &self,
        terrain: &Terrain,
        network: &Network,
        forward: Forward,
        target: SocketAddr,
    ) -> Result<Option<(Approach, u16)>, NoPath> {
        let service = ServiceAddress { address: target.ip(), has_twin: false };
        let via = Via { service, forward, source: self.source };
        let Some(passage) = terrain.passage(network, self.address, &via)? else { return Ok(None) };
        let hop = network.next_hop(self.address, forward, &terrain.interfaces)?;
        let from = self.source.map(|prefix| prefix.network()).or(hop.source);
        let approach = Approach {
            interface: passage.way.interface,
            macs: [hop.to, hop.from],
            wrapping: (forward.tunnel().zip(from)).map(|(tunnel, from)| Wrapping {
                tunnel,
                from,
                to: self.address,
            }),
            client: passage.way.service.host.to_ip(Family::of(target.ip())),
            target,
            is_last_hop: !forward.is_nat(),
        };
        let longest = network.links[&approach.interface].mtu.min(hop.mtu.into());
        Ok(Some((approach, longest as u16)))
    }
}

impl Trial {
    pub fn approach(&self) -> &Approach {
        let (Self::Small(approach) | Self::FullSize(approach, _) | Self::Neighbour(approach)) =
            self;
        approach
    }
}

impl Trials {
    pub fn all(&self) -> impl Iterator<Item = Trial> {
        [self.neighbour, self.own_address, self.unwrapped, self.clients_path, self.full_size]
            .into_iter()
            .flatten()
    }
}

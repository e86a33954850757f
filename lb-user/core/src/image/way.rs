//! The record by which a check takes the clients' path.

use std::net::IpAddr;

use bytemuck::Zeroable;
use lb_common::{
    flow::Family,
    image::Backend,
    probe::{Ends, Way},
};
use rustc_hash::FxHashSet;

use super::backend::{direct, tunnel};
use crate::{
    checks::itinerary::Via,
    config::{At, Config},
    network::{Network, NoPath},
};

/// What the ways depend on in the configurations that are in force or pending.
#[derive(Clone, Default)]
pub struct Terrain {
    pub interfaces: Vec<At<String>>,
    /// A backend would keep its replies to these for itself.
    held_by_backends: FxHashSet<IpAddr>,
}

pub struct Passage {
    pub way: Way,
    /// The most that a TCP segment can carry along it.
    pub mss: u16,
}

impl Terrain {
    pub fn add(&mut self, config: &Config) {
        for name in &config.interfaces {
            if !self.interfaces.contains(name) {
                self.interfaces.push(name.clone());
            }
        }
        let direct = config.services.iter().filter(|service| !service.forward.is_nat());
        let listens = direct.flat_map(|service| &service.listens);
        self.held_by_backends.extend(listens.map(|listen| listen.address));
    }

    /// `None` if this host has no address from which to reach the service's.
    pub fn passage(
        &self,
        network: &Network,
        backend: IpAddr,
        via: &Via,
    ) -> Result<Option<Passage>, NoPath> {
        const TCP_HEADER: u16 = 20;
        let (route, hop) = network.route_and_hop(backend, via.forward, &self.interfaces)?;
        let mut record = direct(&hop, Backend::zeroed());
        if let Some(kind) = via.forward.tunnel() {
            let source = via.source.or(hop.source.map(Into::into));
            record = (source.and_then(|source| tunnel(kind, source, backend, record)))
                .ok_or(NoPath::NoSource)?;
        }
        let service = via.service.address;
        let others = network.interfaces(&self.interfaces).map(|interface| interface.index);
        let on_links = [route.interface].into_iter().chain(others);
        let mut sources =
            hop.source.into_iter().chain(on_links.flat_map(|i| addresses(network, i)));
        let Some(source) = sources.find(|&source| self.can_send(source, service)) else {
            return Ok(None);
        };
        let ends = |host: IpAddr, backend: IpAddr| Ends {
            host: host.into(),
            backend: backend.into(),
            is_ipv6: backend.is_ipv6().into(),
        };
        let (own, interface) = (ends(backend, backend), route.interface);
        let way = Way { record, own, service: ends(source, service), interface, is_unanswered: 0 };
        let mtu = network.links[&interface].mtu.min(hop.mtu.into()) as u16;
        let mss = mtu.saturating_sub(Family::of(service).header_length() + TCP_HEADER);
        Ok(Some(Passage { way, mss }))
    }

    fn can_send(&self, source: IpAddr, service: IpAddr) -> bool {
        let is_link_local = matches!(source, IpAddr::V6(v6) if v6.is_unicast_link_local());
        source.is_ipv4() == service.is_ipv4()
            && !is_link_local
            && !self.held_by_backends.contains(&source)
    }
}

/// This host's, on a link that is up.
fn addresses(network: &Network, link: u32) -> impl Iterator<Item = IpAddr> {
    let link = network.links.get(&link).filter(|link| link.is_up);
    link.into_iter().flat_map(|link| network.addresses_on(link))
}

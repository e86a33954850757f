//! `turnout capture`: names for what the data plane tells of a frame.

use std::net::IpAddr;

use bytemuck::Zeroable;
use ipnet::IpNet;
use lb_common::{
    capture::{Ends, Filter, Listened, Outcome, Sighting},
    counters::DropReason,
    flow::Family,
};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::{
    config::{Forward, Listen},
    network::Mac,
    state::Balancer,
};

#[derive(Serialize, Deserialize)]
pub struct Legend {
    services: Vec<Named>,
    /// By address, the services that listen there.
    listeners: FxHashMap<IpAddr, Vec<usize>>,
}

#[derive(Serialize, Deserialize)]
struct Named {
    name: String,
    listens: Vec<Listen>,
    backends: Vec<Destination>,
}

#[derive(Serialize, Deserialize)]
struct Destination {
    name: String,
    forward: Forward,
    address: IpAddr,
    port: Option<u16>,
    next_hop: Option<Mac>,
}

pub struct Caption<'a> {
    /// Several, for a packet without ports to an address that they share.
    pub services: Vec<&'a str>,
    pub text: String,
    /// `false` if the frame was forwarded by a service or to a backend that the legend lacks.
    pub is_complete: bool,
}

impl Legend {
    pub fn of(balancer: &Balancer) -> Self {
        let mut listeners = FxHashMap::<_, Vec<_>>::default();
        let services = balancer.services().iter().enumerate().map(|(index, service)| {
            let listens: Vec<_> = service.config.listens.iter().map(|it| it.value).collect();
            for address in FxHashSet::from_iter(listens.iter().map(|listen| listen.address)) {
                listeners.entry(address).or_default().push(index);
            }
            let backends = service.members_in_order().map(|(_, member)| Destination {
                name: member.name.to_string(),
                forward: service.setup_of(member).forward,
                address: member.address,
                port: member.port,
                next_hop: member.next_hop.as_ref().ok().map(|hop| hop.to),
            });
            Named { name: service.state.name.to_string(), listens, backends: backends.collect() }
        });
        Self { services: services.collect(), listeners }
    }

    /// `None` if there is no such service. One with too many listens is left to the reader.
    pub fn filter(
        &self,
        client: Option<IpNet>,
        service: Option<&str>,
        drops: bool,
    ) -> Option<Filter> {
        let mut filter = Filter { only_drops: drops.into(), ..Filter::zeroed() };
        if let Some(prefix) = client {
            (filter.client, filter.mask) = (prefix.network().into(), prefix.netmask().into());
            filter.family = Family::of(prefix.addr()) as u32;
        }
        let Some(name) = service else { return Some(filter) };
        let listens = &self.services.iter().find(|service| service.name == name)?.listens;
        if listens.len() <= filter.listens.len() {
            filter.listen_count = listens.len() as u32;
            filter.listens.iter_mut().zip(listens).for_each(|(to, listen)| *to = listened(listen));
        }
        Some(filter)
    }

    pub fn caption(&self, sighting: &Sighting, before: &[u8], after: &[u8]) -> Caption<'_> {
        let (arrived, left) = (Ends::read(before), Ends::read(after));
        let (requested, replying) = (self.names(arrived), self.names(left.map(Ends::reversed)));
        let mut is_complete = true;
        let verdict = match (sighting.outcome, &requested[..], &replying[..]) {
            (Outcome::DROPPED, ..) => format!("dropped: {}", reason(sighting)),
            (Outcome::REFUSED, ..) => format!("refused: {}", reason(sighting)),
            (Outcome::ANSWERED, ..) => "answered".to_owned(),
            (Outcome::DEFERRED, ..) => "handed to the slow path".to_owned(),
            (_, [], [_, ..]) => "forwarded to the client".to_owned(),
            _ => match arrived.and_then(|ends| self.backend(&ends, left?, after)) {
                Some(backend) => {
                    format!("forwarded to {} by {}", backend.name, backend.forward.name())
                }
                None => {
                    is_complete = false;
                    "forwarded".to_owned()
                }
            },
        };
        let services = if requested.is_empty() { replying } else { requested };
        let text = match services[..] {
            [service] => format!("{service}: {verdict}"),
            _ => verdict,
        };
        Caption { services, text, is_complete }
    }

    fn services(&self, ends: Ends) -> impl Iterator<Item = &Named> {
        let indices = self.listeners.get(&ends.to.to_ip(ends.family)).into_iter().flatten();
        let takes_it = move |it: &&Named| it.listens.iter().any(|it| listened(it).takes(&ends));
        indices.map(|index| &self.services[*index]).filter(takes_it)
    }

    fn names(&self, ends: Option<Ends>) -> Vec<&str> {
        let services = ends.into_iter().flat_map(|ends| self.services(ends));
        services.map(|service| &*service.name).collect()
    }

    fn backend(&self, arrived: &Ends, left: Ends, frame: &[u8]) -> Option<&Destination> {
        let (address, port) = (left.to.to_ip(left.family), left.ports.service());
        self.services(*arrived).flat_map(|service| &service.backends).find(|it| match it.forward {
            Forward::L2 => left.to == arrived.to && it.next_hop.as_ref() == frame.first_chunk(),
            _ => {
                it.address == address && it.port.is_none_or(|own| own == port || !left.has_ports())
            }
        })
    }
}

fn listened(listen: &Listen) -> Listened {
    Listened {
        address: listen.address.into(),
        family: Family::of(listen.address) as u16,
        protocol: listen.protocol.number().into(),
        first_port: listen.first_port,
        last_port: listen.last_port,
    }
}

fn reason(sighting: &Sighting) -> &'static str {
    let mut reasons = DropReason::OF_HOST.into_iter().chain(DropReason::OF_SERVICE);
    reasons.find(|reason| *reason as u32 == sighting.reason).map_or("unknown", DropReason::name)
}

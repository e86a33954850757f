//! A backend's record: all that a packet needs to reach it, worked out beforehand.

use std::net::IpAddr;

use bytemuck::Zeroable;
use ipnet::IpNet;
use lb_common::{
    checksum::Sum,
    counters::Column,
    flow::Family,
    image::{Backend, List, NatTarget, Number, Route, Source},
    tunnel::Tunnel,
};
use rustc_hash::FxHashMap;

use super::way_back::exit;
use crate::{
    config::{Forward, Protocol},
    directory::links::tag,
    network::NextHop,
    state::{Member, Service},
};

/// `nat_sources` is the member's list among the service's [`Sources`].
pub(super) fn record(
    service: &Service,
    (number, member): (Number, &Member),
    protocol: Protocol,
    nat_sources: List,
) -> Backend {
    let column = Column::between(service.state.counters(), member.counter());
    let unreachable = Backend {
        route: Route::NO_NEXT_HOP,
        column,
        has_odd_column: (column != Column::usual(number)).into(),
        generation: member.generation(protocol),
        takes_new: member.takes_new().into(),
        ..Backend::zeroed()
    };
    let Ok(hop) = &member.next_hop else { return unreachable };
    let direct = direct(hop, unreachable);
    let forward = service.setup_of(member).forward;
    match forward.tunnel() {
        Some(kind) => {
            let configured = service.setup_of(member).tunnel_source(member);
            (configured.or(hop.source.map(IpNet::from)))
                .and_then(|source| tunnel(kind, source, member.address, direct))
                .unwrap_or(unreachable)
        }
        None if forward.is_nat() => {
            let target = NatTarget {
                address: member.address.into(),
                sources: nat_sources,
                port: member.port.unwrap_or(0),
                is_ipv6: member.address.is_ipv6().into(),
            };
            Backend { route: Route::NAT, addresses: bytemuck::must_cast(target), ..direct }
        }
        None => direct,
    }
}

/// `base`, sent to the next hop as it is.
pub(super) fn direct(hop: &NextHop, base: Backend) -> Backend {
    let NextHop { to, from, egress, vlan, mtu, .. } = *hop;
    Backend { route: Route::L2, exit: exit(to, from, egress), tag: tag(vlan), mtu, ..base }
}

/// Those that are configured for the member's family, or else its route's.
fn sources(service: &Service, member: &Member) -> Vec<IpNet> {
    let mut sources: Vec<_> =
        service.setup_of(member).sources_for(member.address).copied().collect();
    if sources.is_empty() {
        sources.extend(member.next_hop.iter().filter_map(|hop| hop.source).map(IpNet::from));
    }
    sources
}

/// The bits of a source's last sixteen that may vary, in wire order.
fn spread(source: IpNet) -> u16 {
    let host_bits = u32::from(source.max_prefix_len() - source.prefix_len());
    (((1_u32 << host_bits.min(16)) - 1) as u16).to_be()
}

pub(super) fn tunnel(
    kind: Tunnel,
    source: IpNet,
    backend: IpAddr,
    direct: Backend,
) -> Option<Backend> {
    let (spread, route) = (spread(source), Route::through(kind, Family::of(backend)));
    match (source.network(), backend) {
        (IpAddr::V4(from), IpAddr::V4(to)) => {
            let addresses = [from.octets(), to.octets()];
            let fixed = [[Backend::IPV4_START, 0], Backend::IPV4_FLAGS, [Backend::HOP_LIMIT, 0]];
            let sum = fixed.map(u16::from_le_bytes).into_iter().fold(Sum::default(), Sum::with);
            Some(Backend {
                route,
                addresses: [bytemuck::must_cast(addresses), 0, 0, 0],
                header_sum: sum.with_all(&addresses.map(u32::from_le_bytes)).partial(),
                spread,
                ..direct
            })
        }
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            let words: [u32; 8] = bytemuck::must_cast([from.octets(), to.octets()]);
            let (addresses, sum) = (bytemuck::must_cast(words), Sum::default().with_all(&words));
            Some(Backend { route, addresses, header_sum: sum.partial(), spread, ..direct })
        }
        _ => None,
    }
}

/// The addresses that a service's `full-nat` backends see. Most share one list.
#[derive(Default)]
pub(super) struct Sources {
    pub all: Vec<Source>,
    /// By a member's counter: where its list starts, and its length.
    lists: FxHashMap<u32, (usize, usize)>,
}

impl Sources {
    pub fn of(service: &Service) -> Self {
        let (mut this, mut starts) = (Self::default(), FxHashMap::default());
        for (_, member) in
            service.members().filter(|(_, m)| service.setup_of(m).forward == Forward::FullNat)
        {
            let list = sources(service, member);
            let length = list.len();
            let start = *starts.entry(list).or_insert_with_key(|list| {
                this.all.extend(list.iter().copied().map(source));
                this.all.len() - length
            });
            this.lists.insert(member.counter().0, (start, length));
        }
        this
    }

    /// `offset` is where [`Sources::all`] lies.
    pub fn list(&self, member: &Member, offset: u64) -> List {
        let (start, count) = self.lists.get(&member.counter().0).copied().unwrap_or_default();
        List { offset: offset + (start * size_of::<Source>()) as u64, count: count as u32 }
    }
}

fn source(prefix: IpNet) -> Source {
    let mut source = Source { network: prefix.network().into(), ..Source::zeroed() };
    let last_word = if prefix.addr().is_ipv4() { 0 } else { 3 };
    source.spread.0[last_word] = u32::from(spread(prefix)) << 16;
    source
}

//! The perfect hash from address and port to lane.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use lb_common::{
    flow::Family,
    image::{AddressInfo, Lane, Listen, ListenKey, PerfectHash},
};

use super::{perfect::Placement, put};
use crate::config::{Protocol, ServiceConfig};

pub struct ListenIndex {
    keys: Vec<Key>,
    placement: Placement,
    range_count: usize,
}

struct Key {
    address: IpAddr,
    key: ListenKey,
    target: Target,
}

enum Target {
    Port(LaneOf),
    /// The address as a whole, with its ranges in order.
    Address(Vec<(ListenKey, ListenKey, LaneOf)>),
}

/// A service's index, and a protocol.
type LaneOf = (usize, Protocol);

impl ListenIndex {
    pub fn new(services: &[Arc<ServiceConfig>]) -> Self {
        let mut keys = Vec::new();
        let mut addresses: BTreeMap<IpAddr, Vec<_>> = BTreeMap::new();
        for (index, service) in services.iter().enumerate() {
            for listen in &service.listens {
                let (address, lane) = (listen.address, (index, listen.protocol));
                let key =
                    |port| ListenKey::port(Family::of(address), listen.protocol.number(), port);
                let ranges = addresses.entry(address).or_default();
                if listen.first_port == listen.last_port {
                    keys.push(Key {
                        address,
                        key: key(listen.first_port),
                        target: Target::Port(lane),
                    });
                } else {
                    ranges.push((key(listen.first_port), key(listen.last_port), lane));
                }
            }
        }
        let range_count = addresses.values().map(Vec::len).sum();
        keys.extend(addresses.into_iter().map(|(address, mut ranges)| {
            ranges.sort_unstable();
            let key = ListenKey::address(Family::of(address));
            Key { address, key, target: Target::Address(ranges) }
        }));
        let hashed = keys.iter().map(|it| (it.address.into(), Family::of(it.address), it.key.0));
        Self { placement: Placement::find(&hashed.collect::<Vec<_>>()), keys, range_count }
    }

    pub fn size(&self) -> u64 {
        self.placement.size::<Listen>() + (self.range_count * size_of::<Listen>()) as u64
    }

    /// Writes [`ListenIndex::size`] bytes from `start`.
    pub fn write(
        &self,
        bytes: &mut [u8],
        start: u64,
        own_addresses: &BTreeSet<IpAddr>,
        lane: impl Fn(usize, Protocol) -> Lane,
    ) -> PerfectHash {
        let ranges_start = start + self.placement.size::<Listen>();
        let mut all_ranges = Vec::with_capacity(self.range_count);
        let listens = self.keys.iter().map(|Key { address, key, target }| {
            let listen = |key, last, lane| Listen { address: (*address).into(), key, last, lane };
            let value = match target {
                Target::Port((service, protocol)) => lane(*service, *protocol),
                Target::Address(ranges) => {
                    let info = AddressInfo {
                        ranges: ranges_start + size_of_val(&*all_ranges) as u64,
                        range_count: ranges.len() as u32,
                        host_holds: own_addresses.contains(address).into(),
                        reserved: [0; 3],
                    };
                    for &(first, last, (service, protocol)) in ranges {
                        all_ranges.push(listen(first, last, lane(service, protocol)));
                    }
                    bytemuck::must_cast(info)
                }
            };
            listen(*key, *key, value)
        });
        let table = self.placement.write(bytes, start, listens);
        put(bytes, ranges_start, &all_ranges);
        table
    }
}

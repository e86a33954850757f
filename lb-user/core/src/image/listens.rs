//! The perfect hash from address and port to lane ("hash and displace").

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use bytemuck::Zeroable;
use lb_common::{
    flow::Family,
    image::{AddressInfo, Directory, Lane, Listen, ListenKey},
};

use super::{CACHE_LINE, put, slice_mut};
use crate::{
    config::{Protocol, ServiceConfig},
    table::hash_keys,
};

pub(crate) struct ListenIndex {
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

struct Placement {
    /// With only its hash and masks set.
    directory: Directory,
    displacements: Vec<u16>,
    /// Each key's entry.
    entries: Vec<u32>,
}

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
        Self { placement: Placement::find(&keys), keys, range_count }
    }

    fn entry_count(&self) -> usize {
        self.placement.directory.listen_mask as usize + 1
    }

    pub fn size(&self) -> u64 {
        let displacements =
            size_of_val(&*self.placement.displacements).next_multiple_of(CACHE_LINE);
        ((self.entry_count() + self.range_count) * size_of::<Listen>() + displacements) as u64
    }

    /// Writes [`ListenIndex::size`] bytes from `start`, and returns a directory that finds them.
    pub(super) fn write(
        &self,
        bytes: &mut [u8],
        start: u64,
        own_addresses: &BTreeSet<IpAddr>,
        lane: impl Fn(usize, Protocol) -> Lane,
    ) -> Directory {
        let offset_of = |entry: usize| start + (entry * size_of::<Listen>()) as u64;
        let listens: &mut [Listen] = slice_mut(bytes, start, self.entry_count() + self.range_count);
        listens.fill(Listen::zeroed());
        let mut next_range = self.entry_count();

        for (Key { address, key, target }, &entry) in self.keys.iter().zip(&self.placement.entries)
        {
            let listen = |key, last, lane| Listen { address: (*address).into(), key, last, lane };
            let value = match target {
                Target::Port((service, protocol)) => lane(*service, *protocol),
                Target::Address(ranges) => {
                    let info = AddressInfo {
                        ranges: offset_of(next_range),
                        range_count: ranges.len() as u32,
                        host_holds: own_addresses.contains(address).into(),
                        reserved: [0; 3],
                    };
                    for &(first, last, (service, protocol)) in ranges {
                        listens[next_range] = listen(first, last, lane(service, protocol));
                        next_range += 1;
                    }
                    bytemuck::must_cast(info)
                }
            };
            listens[entry as usize] = listen(*key, *key, value);
        }
        let displacements = offset_of(next_range);
        put(bytes, displacements, &self.placement.displacements);
        Directory { listens: start, displacements, ..self.placement.directory }
    }
}

impl Placement {
    /// Up to this many keys get a table so sparse that packets need not read a displacement.
    const FEW: usize = 64;

    fn find(keys: &[Key]) -> Self {
        let (entries, groups) = match keys.len() {
            few @ ..=Self::FEW => ((few * few / 4).max(2 * few), 1),
            many => (2 * many, many / 2),
        };
        // Either shape suits more than one hash in ten.
        let attempts = (0..).map(|attempt| Directory {
            listen_hash: hash_keys(attempt),
            listen_mask: entries.next_power_of_two() as u32 - 1,
            group_mask: groups.next_power_of_two() as u32 - 1,
            ..Directory::zeroed()
        });
        attempts.filter_map(|directory| Self::with(directory, keys)).next().expect("endless")
    }

    fn with(directory: Directory, keys: &[Key]) -> Option<Self> {
        let mut groups = vec![Vec::new(); directory.group_mask as usize + 1];
        for (index, Key { address, key, .. }) in keys.iter().enumerate() {
            let (group, entry) =
                directory.group_and_entry(&(*address).into(), Family::of(*address), *key);
            let group = &mut groups[group as usize];
            if group.iter().any(|&(_, other)| other == entry) {
                return None;
            }
            group.push((index, entry));
        }

        let mut displacements = vec![0; groups.len()];
        let mut entries = vec![0; keys.len()];
        let mut taken = vec![false; directory.listen_mask as usize + 1];
        let mut largest_first: Vec<_> = groups.iter().zip(&mut displacements).collect();
        largest_first.sort_by_key(|(group, _)| Reverse(group.len()));
        for (group, displacement) in largest_first {
            let fits = |by: &u32| group.iter().all(|(_, entry)| !taken[(entry ^ by) as usize]);
            let by = (0..=directory.listen_mask).find(fits)?;
            *displacement = by as u16;
            for &(index, entry) in group {
                entries[index] = entry ^ by;
                taken[(entry ^ by) as usize] = true;
            }
        }
        Some(Self { directory, displacements, entries })
    }
}

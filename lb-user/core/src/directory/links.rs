//! The part of the directory's block that describes the host's links and addresses.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use bytemuck::Zeroable;
use lb_common::image::{BLOCK_ALIGN, Inlet, LinkDirectory, List, Owned, Span, Tag};

use super::{perfect::Placement, put};
use crate::{
    config::Config,
    network::{self, Network, Vlan, number},
};

/// Where the balancer is: what it needs of the host, whatever its backends.
#[derive(Default, PartialEq)]
pub struct Presence {
    pub own_addresses: Arc<BTreeSet<IpAddr>>,
    /// Sorted by device and tag, with the interface that each is of.
    inlets: Vec<((u32, Tag), u32)>,
    owned: Vec<network::Owned>,
    shares_claims: bool,
}

impl Presence {
    pub fn new(config: &Config, network: &Network) -> Self {
        let inlets = network.inlets(config).into_iter();
        let mut inlets: Vec<_> = inlets.map(|it| ((it.device, tag(it.vlan)), it.link)).collect();
        inlets.sort();
        inlets.dedup_by_key(|(key, _)| *key);
        Self {
            own_addresses: network.own_addresses.clone(),
            inlets,
            owned: network.owned(config),
            shares_claims: config.is_clustered(),
        }
    }
}

pub struct LinkTables<'a> {
    presence: &'a Presence,
    placement: Placement,
}

impl<'a> LinkTables<'a> {
    pub fn new(presence: &'a Presence) -> Self {
        let keys = presence.inlets.iter().map(|&((device, tag), _)| Inlet::key(device, tag));
        Self { presence, placement: Placement::find(&keys.collect::<Vec<_>>()) }
    }

    pub fn size(&self) -> u64 {
        let owned = self.presence.owned.len() * size_of::<Owned>();
        BLOCK_ALIGN + self.placement.size::<Inlet>() + owned as u64
    }

    /// Writes [`LinkTables::size`] bytes from `start`, which is aligned as a block is.
    pub fn write(&self, bytes: &mut [u8], start: u64) -> LinkDirectory {
        let Presence { inlets, owned, shares_claims, .. } = self.presence;
        let entries = (inlets.iter()).map(|&((device, tag), link)| Inlet {
            device,
            tag: tag.0.into(),
            link,
            reserved: 0,
        });
        let table = self.placement.write(bytes, start + BLOCK_ALIGN, entries);
        put(bytes, start, &[table]);

        let mut offset = start + BLOCK_ALIGN + self.placement.size::<Inlet>();
        let (ipv4, ipv6) = owned.split_at(owned.partition_point(|owned| owned.first.is_ipv4()));
        let owned = [ipv4, ipv6].map(|owned| {
            let entry = |it| Owned { is_shared: (*shares_claims).into(), ..owned_entry(it) };
            let entries: Vec<_> = owned.iter().map(entry).collect();
            let list = List { offset, count: entries.len() as u32 };
            put(bytes, offset, &entries);
            offset += size_of_val(&*entries) as u64;
            list
        });
        let has_tags = inlets.iter().any(|((_, tag), _)| *tag != Tag::NONE);
        LinkDirectory { has_tags: has_tags.into(), inlets: start, owned }
    }
}

fn owned_entry(owned: &network::Owned) -> Owned {
    let entry = Owned { span: span(number(owned.first), number(owned.last)), ..Owned::zeroed() };
    let Some(network::Claim { link, mac: [a, b, c, d, e, f] }) = owned.claim else { return entry };
    let (mac_head, mac_tail) = (u32::from_le_bytes([a, b, c, d]), u16::from_le_bytes([e, f]));
    Owned { link, mac_head, mac_tail, ..entry }
}

pub fn span(first: u128, last: u128) -> Span {
    let halves = |number: u128| [(number >> 64) as u64, number as u64];
    Span { first: halves(first), last: halves(last) }
}

pub fn tag(vlan: Option<Vlan>) -> Tag {
    vlan.map_or(Tag::NONE, |vlan| Tag::new(vlan.protocol, vlan.id))
}

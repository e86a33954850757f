//! The table from the server IDs in QUIC's connection IDs to a service's backends.

use std::collections::BTreeMap;

use lb_common::{
    flow::Family,
    image::Number,
    quic::{ServerId, ServerIds},
};

use crate::{config::Protocol, directory::perfect::Placement, state::Service};

pub(super) struct IdTable {
    length: usize,
    entries: Vec<ServerId>,
    placement: Placement,
}

impl IdTable {
    /// `None` without `quic_lb`.
    pub fn of(service: &Service) -> Option<Self> {
        let length = usize::from(service.config.quic_id_length?);
        // QUIC has connections, so it gets TCP's grace. A listed backend's ID outranks that of
        // one that was removed.
        let mut numbers = BTreeMap::<u128, Number>::new();
        for (number, member) in service.members_in_order().filter(|(_, m)| !m.is_cut(Protocol::Tcp))
        {
            if let Some(id) = member.id.filter(|id| id >> (8 * length) == 0) {
                numbers.entry(id).or_insert(number);
            }
        }
        let entry = |(id, number): (u128, Number)| ServerId {
            id: ServerId::placed(&id.to_be_bytes()[16 - length..]),
            number,
            reserved: [0; 7],
        };
        let entries: Vec<_> = numbers.into_iter().map(entry).collect();
        let keys: Vec<_> = entries.iter().map(|entry| (entry.id, Family::V6, 0)).collect();
        Some(Self { length, entries, placement: Placement::find(&keys) })
    }

    pub fn size(&self) -> u64 {
        self.placement.size::<ServerId>()
    }

    pub fn write(&self, bytes: &mut [u8], start: u64) -> ServerIds {
        ServerIds {
            table: self.placement.write(bytes, start, self.entries.iter().copied()),
            mask: ServerId::placed(&[0xff; 16][..self.length]),
            length: self.length as u64,
        }
    }
}

//! What a datagram's first fragment leaves for the later ones, which have no ports.
//!
//! A datagram has one cell, by a secret hash, and the latest first fragment has it. Its two
//! words are written one by one, so each holds a part of the tag:
//!
//! ```text
//! |   tag: 32   |   ports: 32   |      |  tag: 16  |  protocol: 8  |  time: 24  |  backend: 16  |
//! ```

use bytemuck::{Pod, Zeroable};

use crate::{
    flow::{Family, Flow, Ports},
    headers::Headers,
    image::{Header, Number},
    shared::Shared,
    tracking::Tick,
};

pub const CELLS: u32 = 1 << 16;
/// The longest that a datagram's fragments may lie apart, in either order.
pub const SECONDS: u32 = 2;

pub type Cell = [Shared; 2];

const TIME: u32 = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct First {
    pub protocol: u8,
    pub ports: Ports,
    /// Where it went, if that is not for its flow alone to say. Otherwise [`Number::NONE`].
    pub backend: Number,
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Datagram {
    pub cell: u32,
    pub tag: u32,
}

impl Datagram {
    #[inline(always)]
    pub fn of(fragment: &Headers, header: &Header) -> Self {
        // IPv6 leaves the protocol out of a datagram's identity (RFC 8200, 4.5).
        let protocol = if fragment.flow.family == Family::V4 { fragment.protocol } else { 0 };
        let identity = Flow { ports: Ports(fragment.piece.id), ..fragment.flow };
        let (place, tag) = header.flow_hash.of(&identity, protocol.into());
        Self { cell: place % CELLS, tag }
    }

    #[inline(always)]
    pub fn remember(self, [one, two]: &Cell, first: First, now: Tick) {
        let rest = u64::from(first.protocol) << 40 | u64::from(now & TIME) << 16;
        two.store(u64::from(self.tag) << 48 | rest | u64::from(first.backend.0));
        one.store(u64::from(self.tag) << 32 | u64::from(first.ports.0));
    }

    #[inline(always)]
    pub fn recall(self, [one, two]: &Cell, hz: u32, now: Tick) -> Option<First> {
        let (one, two) = (one.load(), two.load());
        let is_its = (one >> 32) as u32 == self.tag && (two >> 48) as u16 == self.tag as u16;
        // Another CPU may have seen a later time.
        let age = now.wrapping_add(1).wrapping_sub((two >> 16) as u32) & TIME;
        (is_its && age <= SECONDS * hz).then_some(First {
            protocol: (two >> 40) as u8,
            ports: Ports(one as u32),
            backend: Number(two as u16),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_fragment_is_recalled_by_its_own_datagram_for_two_seconds() {
        let (cell, datagram) = (Cell::default(), Datagram { cell: 0, tag: 0xabcd_1234 });
        let first = First { protocol: 17, ports: Ports::new(5, 53), backend: Number(9) };
        for now in [0, TIME - 3, u32::MAX - 3] {
            datagram.remember(&cell, first, now);
            let after = |ticks: i32| datagram.recall(&cell, 250, now.wrapping_add_signed(ticks));
            assert_eq!([-1, 0, 499, 501].map(after), [Some(first), Some(first), Some(first), None]);
            assert_eq!(Datagram { tag: 0xabce_1234, ..datagram }.recall(&cell, 250, now), None);
        }
    }
}

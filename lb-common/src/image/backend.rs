//! All that a packet needs to reach one backend of one service, in one cache line.

use bytemuck::{Pod, Zeroable};

use super::Tag;
use crate::{counters::Column, flow::Family, tunnel::Tunnel};

/// A backend's place in its service. It keeps it for as long as any slot or flow names it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Number(pub u16);

impl Number {
    /// No backend. Its record is all zeros.
    pub const NONE: Self = Self(0);
    const BITS: u32 = 14;
    pub const MAX: Self = Self((1 << Self::BITS) - 1);

    #[inline(always)]
    pub fn from_low_bits(bits: u32) -> Self {
        Self(bits as u16 & Self::MAX.0)
    }

    /// The low 16 bits of a word in either table of flows.
    #[inline(always)]
    pub(crate) fn with_generation(self, generation: u8) -> u64 {
        u64::from(generation) << Self::BITS | u64::from(self.0)
    }

    /// The generation that [`Number::with_generation`] put in `word`.
    #[inline(always)]
    pub(crate) fn generation_in(word: u64) -> u8 {
        (word as u16 >> Self::BITS) as u8
    }

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// How packets leave for a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Route(u8);

impl Route {
    pub const NO_BACKEND: Self = Self(0);
    pub const NO_NEXT_HOP: Self = Self(1);
    pub const L2: Self = Self(2);
    pub const NAT: Self = Self(3);
    /// No backend either, and the client is told so.
    pub const REJECT: Self = Self(10);

    #[inline(always)]
    pub const fn through(tunnel: Tunnel, outer: Family) -> Self {
        Self(4 + 2 * tunnel as u8 + matches!(outer, Family::V6) as u8)
    }

    /// Whether it is a tunnel that puts more than an IP header before the packet.
    #[inline(always)]
    pub fn has_header(self) -> bool {
        (Self::through(Tunnel::Ipip, Family::V6).0 + 1..Self::REJECT.0).contains(&self.0)
    }
}

/// How a frame leaves.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exit {
    /// The first eight and the last four bytes of the two MAC addresses.
    pub macs_head: u64,
    pub macs_tail: u32,
    /// The interface to leave by, or 0 if there is only one.
    pub egress: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Backend {
    /// The outer header's source and destination, as they go on the wire. IPv4 needs only the
    /// first word. With NAT, a [`NatTarget`](super::NatTarget).
    pub addresses: [u64; 4],
    pub exit: Exit,
    pub column: Column,
    /// The sum of the outer addresses, and for IPv4 of the header's other fixed fields.
    pub header_sum: u16,
    /// The longest IP packet that fits the way out: before a tunnel's header, but after NAT.
    pub mtu: u16,
    /// Those of the source's last 16 bits, in wire order, that vary with the flow.
    pub spread: u16,
    pub tag: Tag,
    pub route: Route,
    /// Entries of another generation were cut.
    pub generation: u8,
    /// Whether new flows may be sent here.
    pub takes_new: u8,
    /// Nonzero if `column` is not the [usual](Column::usual) one.
    pub has_odd_column: u8,
}

const _: () = assert!(size_of::<Backend>() == 64);

impl Backend {
    /// The first byte of an IPv4 header without options.
    pub const IPV4_START: u8 = 0x45;
    /// Don't fragment, which also frees the identification from being unique (RFC 6864).
    pub const IPV4_FLAGS: [u8; 2] = [0x40, 0];
    pub const HOP_LIMIT: u8 = 64;

    /// `column`, for a caller that knows the backend's number. The processor guesses the branch,
    /// and so fetches the counter without waiting for this record.
    #[inline(always)]
    pub fn column_at(&self, number: Number) -> Column {
        if self.has_odd_column == 0 {
            return Column::usual(number);
        }
        core::hint::cold_path();
        self.column
    }
}

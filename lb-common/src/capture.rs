//! What the capturing program and its reader must agree on. While a capture runs, that program
//! stands in front of the balancer's, calls it, and reports the frame before and after.

use bytemuck::{Pod, Zeroable};

use crate::{
    flow::{Address, Family, Ports, TCP, UDP},
    headers::{ETHERNET, Wire},
};

/// The most that is kept of a frame.
pub const SNAP_LENGTH: usize = 10 << 10;
pub const RING_BYTES: usize = 16 << 20;

/// In the ring, it is followed by what was kept of the frame before, and then after.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sighting {
    /// Of `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    /// Before and after. The second is 0 if nothing was sent.
    pub lengths: [u32; 2],
    pub outcome: Outcome,
    /// A [`DropReason`](crate::counters::DropReason), if it was dropped or refused.
    pub reason: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Outcome(u32);

impl Outcome {
    pub const FORWARDED: Self = Self(0);
    pub const ANSWERED: Self = Self(1);
    pub const DROPPED: Self = Self(2);
    /// Dropped, and the sender is told so.
    pub const REFUSED: Self = Self(3);
    pub const DEFERRED: Self = Self(4);

    #[inline(always)]
    pub fn is_drop(self) -> bool {
        self == Self::DROPPED || self == Self::REFUSED
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Filter {
    pub client: Address,
    pub mask: Address,
    /// 0 for any client.
    pub family: u32,
    pub only_drops: u32,
    /// 0 for any service.
    pub listen_count: u32,
    pub reserved: u32,
    pub listens: [Listened; 16],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Listened {
    pub address: Address,
    pub family: u16,
    pub protocol: u16,
    pub first_port: u16,
    pub last_port: u16,
}

impl Filter {
    #[inline(always)]
    pub fn takes_any(&self) -> bool {
        self.family | self.listen_count == 0
    }

    /// `ends` go from the client to the service.
    #[inline(always)]
    pub fn takes(&self, ends: &Ends) -> bool {
        let stray = |word: usize| ends.from.0[word] & self.mask.0[word] ^ self.client.0[word];
        let is_client =
            self.family == ends.family as u32 && stray(0) | stray(1) | stray(2) | stray(3) == 0;
        // The unused ones are of no family.
        (self.family == 0 || is_client)
            && (self.listen_count == 0 || self.listens.iter().any(|listen| listen.takes(ends)))
    }
}

impl Listened {
    /// What has no ports, such as ICMP and later fragments, goes by its address.
    #[inline(always)]
    pub fn takes(&self, ends: &Ends) -> bool {
        self.family == ends.family as u16
            && self.address.is(&ends.to, ends.family)
            && (!ends.has_ports()
                || self.protocol == ends.protocol.into()
                    && (self.first_port..=self.last_port).contains(&ends.ports.service()))
    }
}

/// A frame's outermost addresses.
#[derive(Clone, Copy)]
pub struct Ends {
    pub family: Family,
    pub from: Address,
    pub to: Address,
    /// 0 for a later fragment.
    pub protocol: u8,
    pub ports: Ports,
}

impl Ends {
    #[inline(always)]
    pub fn read(frame: impl Wire) -> Option<Self> {
        const TAGS: [u16; 2] = [0x8100_u16.to_be(), 0x88a8_u16.to_be()];
        const LATER_FRAGMENT: u32 = 0x1fff_u32.to_be();
        let [outer, inner] = frame.words(ETHERNET - 2)?.map(|word| word as u16);
        let is_tagged = outer == TAGS[0] || outer == TAGS[1];
        let (ether_type, ip) = if is_tagged { (inner, ETHERNET + 4) } else { (outer, ETHERNET) };
        let family = Family::of_ether_type(ether_type)?;
        let (from, to, protocol, header) = match family {
            Family::V4 => {
                let [start, piece, rest, from, to] = frame.words(ip)?;
                let protocol = if piece & LATER_FRAGMENT == 0 { (rest >> 8) as u8 } else { 0 };
                ([from, 0, 0, 0], [to, 0, 0, 0], protocol, 4 * (start & 0xf))
            }
            Family::V6 => {
                let [next] = frame.words(ip + 4)?;
                (frame.words(ip + 8)?, frame.words(ip + 24)?, (next >> 16) as u8, 40)
            }
        };
        let [ports] = frame.words(ip + header).unwrap_or_default();
        Some(Self { family, from: Address(from), to: Address(to), protocol, ports: Ports(ports) })
    }

    #[inline(always)]
    pub fn has_ports(&self) -> bool {
        matches!(self.protocol, TCP | UDP)
    }

    #[inline(always)]
    #[must_use]
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ports: Ports(self.ports.0.rotate_left(16)), ..self }
    }
}

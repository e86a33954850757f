//! What a backend unwraps tunnels by: the keys of its maps, and the rule for ECN.

use bytemuck::{Pod, Zeroable};

/// An IP version, then the address's bytes from the left, so that prefixes work for both.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TunnelAddress {
    version: u8,
    octets: [u8; 16],
}

impl TunnelAddress {
    pub const fn v4([a, b, c, d]: [u8; 4]) -> Self {
        Self { version: 4, octets: [a, b, c, d, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0] }
    }

    pub const fn v6(octets: [u8; 16]) -> Self {
        Self { version: 6, octets }
    }
}

/// The source comes last, because it alone is matched by prefix.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TunnelKey {
    pub inner_destination: TunnelAddress,
    pub outer_source: TunnelAddress,
}

impl TunnelKey {
    pub const BITS: u32 = Self::prefix_len(128);

    /// The length of a key that fixes the first `source_bits` of the outer source.
    pub const fn prefix_len(source_bits: u8) -> u32 {
        let source_at = core::mem::offset_of!(Self, outer_source.octets);
        source_at as u32 * 8 + source_bits as u32
    }
}

/// The two bits of RFC 3168.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ecn(u16);

impl Ecn {
    const NOT_ECT: Self = Self(0b00);
    const ECT_1: Self = Self(0b01);
    const ECT_0: Self = Self(0b10);
    const CE: Self = Self(0b11);

    #[inline(always)]
    pub const fn from_low_bits(bits: u16) -> Self {
        Self(bits & 0b11)
    }

    #[inline(always)]
    pub const fn bits(self) -> u16 {
        self.0
    }

    /// RFC 6040, section 4.2. `None` means a drop, the only sign of congestion that a sender
    /// without ECN understands.
    #[inline(always)]
    pub const fn leaving_tunnel(self, outer: Self) -> Option<Self> {
        match (self, outer) {
            (Self::NOT_ECT, Self::CE) => None,
            (_, Self::CE) | (Self::ECT_0, Self::ECT_1) => Some(outer),
            _ => Some(self),
        }
    }
}

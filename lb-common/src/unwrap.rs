//! The key of the trie that tells a backend which tunnels to unwrap.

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

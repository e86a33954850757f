//! IP headers of either family. All access is through helpers, which also reach the parts of a
//! packet that lie outside its first buffer.

use core::mem::offset_of;

use aya_ebpf::{bindings::BPF_F_RECOMPUTE_CSUM, programs::TcContext};
use lb_common::{
    flow::Family,
    unwrap::{Ecn, TunnelAddress},
};

/// Where a frame's first IP header lies.
pub const NETWORK_AT: usize = 14;

const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;

#[repr(C)]
struct Ipv4Header {
    start: [u8; 2],
    total_length: [u8; 2],
    _id: [u8; 2],
    fragment: [u8; 2],
    _time_to_live: u8,
    protocol: u8,
    checksum: [u8; 2],
    source: [u8; 4],
    destination: [u8; 4],
}

#[repr(C)]
struct Ipv6Header {
    start: [u8; 2],
    _label: [u8; 2],
    payload_length: [u8; 2],
    next_header: u8,
    _hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

pub struct Header {
    pub family: Family,
    /// The first 16 bits, as a number. They hold the ECN field.
    start: u16,
    /// With IPv4's options.
    pub length: u32,
    pub packet_length: u32,
    /// Never set for IPv6, whose fragments have a `protocol` of their own.
    pub is_fragment: bool,
    pub protocol: u8,
    pub source: TunnelAddress,
    pub destination: TunnelAddress,
}

impl Header {
    #[inline(always)]
    pub fn outermost(ctx: &TcContext) -> Option<Self> {
        Self::at(ctx, NETWORK_AT, family_of(ctx.skb.protocol() as u16)?)
    }

    #[inline(always)]
    pub fn at(ctx: &TcContext, at: usize, family: Family) -> Option<Self> {
        let header = match family {
            Family::V4 => Self::from_v4(&ctx.load(at).ok()?),
            Family::V6 => Self::from_v6(&ctx.load(at).ok()?),
        };
        (header.start >> 12 == family as u16).then_some(header)
    }

    #[inline(always)]
    fn from_v4(header: &Ipv4Header) -> Self {
        Self {
            family: Family::V4,
            start: u16::from_be_bytes(header.start),
            length: u32::from(header.start[0] & 0xf) * 4,
            packet_length: u16::from_be_bytes(header.total_length).into(),
            is_fragment: u16::from_be_bytes(header.fragment) & MORE_FRAGMENTS_AND_OFFSET != 0,
            protocol: header.protocol,
            source: TunnelAddress::v4(header.source),
            destination: TunnelAddress::v4(header.destination),
        }
    }

    #[inline(always)]
    fn from_v6(header: &Ipv6Header) -> Self {
        let length = Family::V6.header_length().into();
        Self {
            family: Family::V6,
            start: u16::from_be_bytes(header.start),
            length,
            packet_length: length + u32::from(u16::from_be_bytes(header.payload_length)),
            is_fragment: false,
            protocol: header.next_header,
            source: TunnelAddress::v6(header.source),
            destination: TunnelAddress::v6(header.destination),
        }
    }

    #[inline(always)]
    pub fn ecn(&self) -> Ecn {
        Ecn::from_low_bits(self.start >> self.ecn_shift())
    }

    /// For a header that lies at [`NETWORK_AT`] by now.
    #[inline(always)]
    pub fn set_ecn(&self, ctx: &TcContext, ecn: Ecn) -> Option<()> {
        let flipped = (self.ecn().bits() ^ ecn.bits()) << self.ecn_shift();
        if flipped == 0 {
            return Some(());
        }
        let (old, new) = (self.start.to_be(), (self.start ^ flipped).to_be());
        // A card may have summed the whole packet. In IPv4, the two changes cancel out there.
        match self.family {
            Family::V4 => {
                let checksum_at = NETWORK_AT + offset_of!(Ipv4Header, checksum);
                ctx.l3_csum_replace(checksum_at, old.into(), new.into(), 2).ok()?;
                ctx.store(NETWORK_AT, &new, 0).ok()
            }
            Family::V6 => ctx.store(NETWORK_AT, &new, BPF_F_RECOMPUTE_CSUM.into()).ok(),
        }
    }

    #[inline(always)]
    fn ecn_shift(&self) -> u16 {
        match self.family {
            Family::V4 => 0,
            Family::V6 => 4,
        }
    }
}

/// `ether_type` is in wire order.
#[inline(always)]
pub fn family_of(ether_type: u16) -> Option<Family> {
    family_where(|family| family.ether_type() == ether_type)
}

#[inline(always)]
pub fn family_where(test: impl Fn(Family) -> bool) -> Option<Family> {
    if test(Family::V4) { Some(Family::V4) } else { test(Family::V6).then_some(Family::V6) }
}

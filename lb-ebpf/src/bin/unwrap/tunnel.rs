//! Reads and removes an IPIP header. All access is through helpers, which also reach the parts
//! of a packet that lie outside its first buffer.

use aya_ebpf::{
    bindings::{
        BPF_F_ADJ_ROOM_FIXED_GSO, BPF_F_ADJ_ROOM_NO_CSUM_RESET, bpf_adj_room_mode::BPF_ADJ_ROOM_MAC,
    },
    programs::TcContext,
};
use lb_common::{
    flow::Family,
    unwrap::{TunnelAddress, TunnelKey},
};

const ETHER_TYPE_AT: usize = 12;
const OUTER_AT: usize = 14;

const PROTOCOL_IPV4: u8 = Family::V4.tunnelled();
const PROTOCOL_IPV6: u8 = Family::V6.tunnelled();
const VERSION_4_WITHOUT_OPTIONS: u8 = 0x45;
const MORE_FRAGMENTS_AND_OFFSET: u16 = 0x3fff;

#[repr(C)]
struct Ipv4Header {
    version_and_length: u8,
    _service_length_and_id: [u8; 5],
    fragment: [u8; 2],
    _time_to_live: u8,
    protocol: u8,
    _checksum: [u8; 2],
    source: [u8; 4],
    destination: [u8; 4],
}

#[repr(C)]
struct Ipv6Header {
    version_and_class: u8,
    _label_and_length: [u8; 5],
    next_header: u8,
    _hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

pub struct Tunnel {
    outer: Family,
    inner: Family,
    pub key: TunnelKey,
}

impl Tunnel {
    /// `None` for all but a whole IPIP packet with a plain outer header, as a balancer sends it.
    #[inline(always)]
    pub fn parse(ctx: &TcContext) -> Option<Self> {
        let (outer, outer_source, protocol) = outer_header(ctx)?;
        let (inner, inner_destination) =
            inner_header(ctx, OUTER_AT + usize::from(outer.header_length()), protocol)?;
        Some(Self { outer, inner, key: TunnelKey { inner_destination, outer_source } })
    }

    #[inline(always)]
    pub fn unwrap(&self, ctx: &TcContext) -> Option<()> {
        // Linux 6.1 lacks BPF_F_ADJ_ROOM_DECAP_L3_*, so only this helper can change the packet's
        // protocol. It also resizes the outer header to the inner family's length.
        if self.inner != self.outer {
            ctx.change_proto(self.inner.ether_type(), 0).ok()?;
            ctx.store(ETHER_TYPE_AT, &self.inner.ether_type(), 0).ok()?;
        }
        // Segments that GRO merged keep their size. IPIP has no checksum of its own, so what
        // the card has verified is the inner one, which still holds.
        let flags = BPF_F_ADJ_ROOM_FIXED_GSO | BPF_F_ADJ_ROOM_NO_CSUM_RESET;
        ctx.adjust_room(-i32::from(self.inner.header_length()), BPF_ADJ_ROOM_MAC, flags.into()).ok()
    }
}

/// The family, the source, and the protocol inside.
#[inline(always)]
fn outer_header(ctx: &TcContext) -> Option<(Family, TunnelAddress, u8)> {
    let ether_type = ctx.skb.protocol() as u16;
    if ether_type == Family::V4.ether_type() {
        let header: Ipv4Header = ctx.load(OUTER_AT).ok()?;
        let is_whole = u16::from_be_bytes(header.fragment) & MORE_FRAGMENTS_AND_OFFSET == 0;
        (header.version_and_length == VERSION_4_WITHOUT_OPTIONS && is_whole).then_some((
            Family::V4,
            TunnelAddress::v4(header.source),
            header.protocol,
        ))
    } else if ether_type == Family::V6.ether_type() {
        // A fragment has another next header, so it needs no test of its own.
        let header: Ipv6Header = ctx.load(OUTER_AT).ok()?;
        (header.version_and_class >> 4 == 6).then_some((
            Family::V6,
            TunnelAddress::v6(header.source),
            header.next_header,
        ))
    } else {
        None
    }
}

/// The family and the destination.
#[inline(always)]
fn inner_header(ctx: &TcContext, at: usize, protocol: u8) -> Option<(Family, TunnelAddress)> {
    match protocol {
        PROTOCOL_IPV4 => {
            let header: Ipv4Header = ctx.load(at).ok()?;
            (header.version_and_length >> 4 == 4)
                .then_some((Family::V4, TunnelAddress::v4(header.destination)))
        }
        PROTOCOL_IPV6 => {
            let header: Ipv6Header = ctx.load(at).ok()?;
            (header.version_and_class >> 4 == 6)
                .then_some((Family::V6, TunnelAddress::v6(header.destination)))
        }
        _ => None,
    }
}

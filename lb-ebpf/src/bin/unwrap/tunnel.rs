//! Reads and removes a tunnel's headers.

use aya_ebpf::{
    bindings::{
        BPF_F_ADJ_ROOM_FIXED_GSO, BPF_F_ADJ_ROOM_NO_CSUM_RESET, bpf_adj_room_mode::BPF_ADJ_ROOM_MAC,
    },
    programs::TcContext,
};
use lb_common::{
    flow::{Family, UDP},
    tunnel::{GRE, GUE_PORT, Tunnel},
    unwrap::TunnelKey,
};
use lb_ebpf::skb;

use crate::ip::{Header, NETWORK_AT, family_of, family_where};

#[repr(C)]
struct GueStart {
    _source_port: [u8; 2],
    destination_port: [u8; 2],
    _length_and_checksum: [u8; 4],
    /// The inner header's first byte.
    version: u8,
}

#[repr(C)]
struct GreHeader {
    flags_and_version: u16,
    ether_type: u16,
}

pub struct Wrapped {
    tunnel: Tunnel,
    outer: Header,
    inner: Header,
}

impl Wrapped {
    /// `None` for all but a whole packet with plain outer headers, as a balancer sends it.
    #[inline(always)]
    pub fn parse(ctx: &TcContext) -> Option<Self> {
        let outer = Header::outermost(ctx)?;
        if outer.is_fragment || outer.length != outer.family.header_length().into() {
            return None;
        }
        let (tunnel, family) = tunnel_after(ctx, &outer)?;
        let overhead = tunnel.overhead(outer.family);
        let inner = Header::at(ctx, NETWORK_AT + usize::from(overhead), family)?;
        // Ethernet padding must not pass for the end of a cut packet. GRO has checked the lengths
        // of what it merged, and writes 0 for those over 64 KiB.
        let is_whole = u32::from(overhead) + inner.packet_length <= outer.packet_length
            || skb::segment_size(ctx) != 0;
        is_whole.then_some(Self { tunnel, outer, inner })
    }

    #[inline(always)]
    pub fn key(&self) -> TunnelKey {
        TunnelKey { inner_destination: self.inner.destination, outer_source: self.outer.source }
    }

    /// `None` if the packet must be dropped.
    #[inline(always)]
    pub fn unwrap(&self, ctx: &TcContext) -> Option<()> {
        if self.is_several_datagrams(ctx) {
            return None;
        }
        let ecn = self.inner.ecn().leaving_tunnel(self.outer.ecn())?;
        self.remove_headers(ctx)?;
        self.inner.set_ecn(ctx, ecn)
    }

    /// `rx-gro-list` and `rx-udp-gro-forwarding` string whole packets together behind one UDP
    /// header, and no helper can part them.
    #[inline(always)]
    fn is_several_datagrams(&self, ctx: &TcContext) -> bool {
        let size = skb::segment_size(ctx);
        size != 0 && size == self.inner.packet_length
    }

    #[inline(always)]
    fn remove_headers(&self, ctx: &TcContext) -> Option<()> {
        let family = self.inner.family;
        // Linux 6.1 lacks BPF_F_ADJ_ROOM_DECAP_L3_*, so only this helper can change the packet's
        // protocol. It also resizes the outer header to the inner family's length.
        if family != self.outer.family {
            skb::change_family(ctx, family)?;
        }
        // Segments that GRO merged keep their size, and checksums stay verified. The helpers take
        // the removed bytes out of a card's sum of the whole packet.
        let flags = BPF_F_ADJ_ROOM_FIXED_GSO | BPF_F_ADJ_ROOM_NO_CSUM_RESET;
        let length = i32::from(self.tunnel.overhead(family));
        ctx.adjust_room(-length, BPF_ADJ_ROOM_MAC, flags.into()).ok()?;
        // Of the three, only UDP counts as a verified checksum, and does so even if it has none.
        if self.tunnel == Tunnel::Gue {
            skb::forget_outer_checksum(ctx);
        }
        Some(())
    }
}

/// The tunnel, and the family that it says it carries.
#[inline(always)]
fn tunnel_after(ctx: &TcContext, outer: &Header) -> Option<(Tunnel, Family)> {
    let at = NETWORK_AT + outer.length as usize;
    match outer.protocol {
        UDP => {
            let gue: GueStart = ctx.load(at).ok()?;
            let family = family_where(|family| family as u8 == gue.version >> 4)?;
            (u16::from_be_bytes(gue.destination_port) == GUE_PORT).then_some((Tunnel::Gue, family))
        }
        GRE => {
            let gre: GreHeader = ctx.load(at).ok()?;
            (gre.flags_and_version == 0).then_some((Tunnel::Gre, family_of(gre.ether_type)?))
        }
        protocol => Some((Tunnel::Ipip, family_where(|family| family.tunnelled() == protocol)?)),
    }
}

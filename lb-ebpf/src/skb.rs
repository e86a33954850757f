//! What the kernel knows of a packet beyond its bytes.
#![allow(unsafe_code, reason = "aya wraps neither these fields nor these helpers")]

use aya_ebpf::{
    bindings::{__sk_buff, BPF_CSUM_LEVEL_DEC},
    helpers::{bpf_check_mtu, bpf_csum_level},
    programs::TcContext,
};

const PACKET_HOST: u32 = 0;
const VLAN_ID_MASK: u32 = 0xfff;

#[inline(always)]
fn fields(ctx: &TcContext) -> &__sk_buff {
    // SAFETY: the context is valid for as long as the program runs.
    unsafe { &*ctx.skb.skb }
}

/// tc also sees frames for other hosts.
#[inline(always)]
pub fn is_for_this_host(ctx: &TcContext) -> bool {
    fields(ctx).pkt_type == PACKET_HOST
}

/// Whether the frame only passes through, to or from a VLAN device.
#[inline(always)]
pub fn belongs_to_a_vlan(ctx: &TcContext) -> bool {
    fields(ctx).vlan_present != 0 && fields(ctx).vlan_tci & VLAN_ID_MASK != 0
}

/// The size of the payloads that GRO has merged, or 0 for a single packet.
#[inline(always)]
pub fn segment_size(ctx: &TcContext) -> u32 {
    fields(ctx).gso_size
}

/// A card counts the checksums that it has verified from the outside in. This takes one off.
#[inline(always)]
pub fn forget_outer_checksum(ctx: &TcContext) {
    // SAFETY: the helper takes only the context. It fails only for an unknown operation.
    unsafe { bpf_csum_level(ctx.skb.skb, BPF_CSUM_LEVEL_DEC.into()) };
}

/// The interface's, at this moment.
#[inline(always)]
pub fn mtu(ctx: &TcContext) -> Option<u32> {
    const THIS_INTERFACE: u32 = 0;
    let mut mtu = 0;
    // SAFETY: the helper writes only to `mtu`.
    let result = unsafe { bpf_check_mtu(ctx.skb.skb.cast(), THIS_INTERFACE, &raw mut mtu, 0, 0) };
    (result >= 0).then_some(mtu)
}

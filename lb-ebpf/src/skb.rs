//! What the kernel knows of a packet beyond its bytes, and can do with it in tc.
#![allow(unsafe_code, reason = "aya wraps neither these fields nor these helpers")]

use aya_ebpf::{
    bindings::{__sk_buff, BPF_CSUM_LEVEL_DEC},
    helpers::{
        bpf_check_mtu, bpf_csum_level, bpf_get_socket_cookie, bpf_redirect, bpf_skb_change_tail,
    },
    programs::TcContext,
};
use lb_common::flow::Family;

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

#[inline(always)]
pub fn interface(ctx: &TcContext) -> u32 {
    fields(ctx).ifindex
}

/// The kernel's number for the socket that sent the packet, or 0.
#[inline(always)]
pub fn socket_cookie(ctx: &TcContext) -> u64 {
    // SAFETY: the helper takes only the context.
    unsafe { bpf_get_socket_cookie(ctx.skb.skb.cast()) }
}

/// The action that hands the packet to another interface.
#[inline(always)]
pub fn redirect(interface: u32, flags: u32) -> i32 {
    // SAFETY: the helper takes only numbers.
    unsafe { bpf_redirect(interface, flags.into()) as i32 }
}

/// Cuts or pads the frame.
#[inline(always)]
pub fn resize(ctx: &TcContext, length: u32) -> Option<()> {
    // SAFETY: the helper takes only the context and numbers.
    (unsafe { bpf_skb_change_tail(ctx.skb.skb, length, 0) } == 0).then_some(())
}

/// Resizes the first IP header to that of the other family, and leaves nothing of use in it.
#[inline(always)]
pub fn change_family(ctx: &TcContext, family: Family) -> Option<()> {
    const ETHER_TYPE_AT: usize = 12;
    ctx.change_proto(family.ether_type(), 0).ok()?;
    ctx.store(ETHER_TYPE_AT, &family.ether_type(), 0).ok()
}

//! Decides which packets to unwrap.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::{classifier, map},
    maps::{LpmTrie, lpm_trie::Key},
    programs::TcContext,
};
use lb_common::unwrap::TunnelKey;

use crate::tunnel::Tunnel;

const PACKET_HOST: u32 = 0;
const VLAN_ID_MASK: u32 = 0xfff;

/// Sized and filled by the loader. Only the keys matter.
#[map]
static TUNNELS: LpmTrie<TunnelKey, u8> = LpmTrie::with_max_entries(1, 0);

/// `TC_ACT_UNSPEC` leaves the verdict to the interface's other filters.
#[classifier]
pub fn turnout_unwrap(ctx: TcContext) -> i32 {
    let Some(tunnel) = allowed_tunnel(&ctx) else { return TC_ACT_UNSPEC };
    match tunnel.unwrap(&ctx) {
        Some(()) => TC_ACT_UNSPEC,
        // Half rewritten, the packet is of no use to anyone.
        None => TC_ACT_SHOT,
    }
}

#[inline(always)]
fn allowed_tunnel(ctx: &TcContext) -> Option<Tunnel> {
    let tunnel = Tunnel::parse(ctx).filter(|_| is_for_this_interface(ctx))?;
    TUNNELS.get(Key::new(TunnelKey::BITS, tunnel.key)).map(|_| tunnel)
}

/// tc also sees frames for other hosts, and those on their way to a VLAN device.
#[allow(unsafe_code, reason = "aya has no accessors for these fields")]
#[inline(always)]
fn is_for_this_interface(ctx: &TcContext) -> bool {
    // SAFETY: the context is valid for as long as the program runs.
    let skb = unsafe { &*ctx.skb.skb };
    skb.pkt_type == PACKET_HOST && (skb.vlan_present == 0 || skb.vlan_tci & VLAN_ID_MASK == 0)
}

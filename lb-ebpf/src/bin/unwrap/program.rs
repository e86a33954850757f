//! Decides which packets to change. `TC_ACT_UNSPEC` leaves the verdict to other filters.

use aya_ebpf::{
    bindings::{TC_ACT_SHOT, TC_ACT_UNSPEC},
    macros::{classifier, map},
    maps::{HashMap, LpmTrie, lpm_trie::Key},
    programs::TcContext,
};
use lb_common::unwrap::{TunnelAddress, TunnelKey};
use lb_ebpf::skb;

use crate::{mss::Offer, tunnel::Wrapped};

/// Sized and filled by the loader. Only the keys matter.
#[map]
static TUNNELS: LpmTrie<TunnelKey, u8> = LpmTrie::with_max_entries(1, 0);

/// The most that a tunnel adds to a packet for each service address. Also the loader's.
#[map]
static OVERHEADS: HashMap<TunnelAddress, u16> = HashMap::with_max_entries(1, 0);

#[classifier]
pub fn turnout_unwrap(ctx: TcContext) -> i32 {
    match allowed_tunnel(&ctx) {
        Some(wrapped) if wrapped.unwrap(&ctx).is_none() => TC_ACT_SHOT,
        _ => TC_ACT_UNSPEC,
    }
}

#[classifier]
pub fn turnout_mss(ctx: TcContext) -> i32 {
    leave_room_for_tunnel(&ctx);
    TC_ACT_UNSPEC
}

#[inline(always)]
fn allowed_tunnel(ctx: &TcContext) -> Option<Wrapped> {
    if !skb::is_for_this_host(ctx) || skb::belongs_to_a_vlan(ctx) {
        return None;
    }
    let wrapped = Wrapped::parse(ctx)?;
    TUNNELS.get(Key::new(TunnelKey::BITS, wrapped.key())).map(|_| wrapped)
}

#[inline(always)]
fn leave_room_for_tunnel(ctx: &TcContext) -> Option<()> {
    let offer = Offer::parse(ctx).filter(|_| !skb::belongs_to_a_vlan(ctx))?;
    offer.limit(ctx, skb::mtu(ctx)?.checked_sub(overhead(offer.source())?.into())?)
}

#[allow(unsafe_code, reason = "aya cannot know that nobody changes the map")]
#[inline(always)]
fn overhead(service: &TunnelAddress) -> Option<u16> {
    // SAFETY: the map is filled before the program is attached, and never written again.
    unsafe { OVERHEADS.get(service) }.copied()
}

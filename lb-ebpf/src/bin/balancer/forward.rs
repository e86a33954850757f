//! Rewrites a packet for its backend, and sends it.

use lb_common::{
    flow::Family,
    image::{Backend, Exit, Route, Tag},
    tunnel::Tunnel,
};

use crate::{
    frame::{Bytes, Frame, checked_once},
    tunnel,
    verdict::{Action, CONSUMED, SEND_BACK},
    vlan,
};

/// `length` is the client's IP packet's, and `hash` is its flow's. On `None` it is unchanged.
#[inline(always)]
pub fn rewrite(
    frame: Frame,
    backend: &Backend,
    family: Family,
    length: u32,
    hash: u64,
) -> Option<()> {
    let inner = tunnel::Inner { family, length: length as u16, entropy: (hash >> 24) as u32 };
    if backend.route == Route::through(Tunnel::Ipip, Family::V4) {
        tunnel::wrap_in_ipv4(frame, backend, Tunnel::Ipip, inner)
    } else if backend.route == Route::through(Tunnel::Ipip, Family::V6) {
        tunnel::wrap_in_ipv6(frame, backend, Tunnel::Ipip, inner)
    } else if backend.route == Route::L2 {
        let macs = frame.head().filter(|macs| !is_addressed_to(*macs, &backend.exit))?;
        write_macs(macs, &backend.exit);
        Some(())
    } else {
        tunnel::wrap_with_header(frame, backend, family, inner.length, inner.entropy)
    }
}

/// Whether a frame is on its way there already, and only flooded here by a switch. Two balancers
/// would send it back and forth for ever, since `l2` leaves the TTL alone.
#[inline(always)]
pub fn is_flooded(frame: Frame, backend: &Backend) -> bool {
    backend.route == Route::L2
        && frame.head().is_some_and(|macs| is_addressed_to(macs, &backend.exit))
}

#[inline(always)]
fn is_addressed_to(macs: Bytes<12>, exit: &Exit) -> bool {
    (macs.get::<0, u64>() ^ exit.macs_head) << 16 == 0
}

/// For a frame that has its MAC addresses.
#[inline(always)]
pub fn send(frame: Frame, exit: &Exit, tag: Tag) -> Action {
    if exit.egress | u32::from(tag.0) == 0 {
        return SEND_BACK;
    }
    send_aside(frame, exit.egress, tag.0.into())
}

checked_once! {
    fn send_aside(frame, egress, tag) {
        if tag != 0 && vlan::push(frame, Tag(tag as u16).to_word()).is_none() {
            return CONSUMED;
        }
        if egress == 0 || egress == frame.ingress() || frame.set_replay_device(egress).is_some() {
            return SEND_BACK;
        }
        frame.redirect(egress)
    }
}

#[inline(always)]
pub fn set_macs(frame: Frame, exit: &Exit) -> Option<()> {
    frame.head().map(|macs| write_macs(macs, exit))
}

#[inline(always)]
pub fn write_macs(macs: Bytes<12>, exit: &Exit) {
    macs.set::<0, _>(exit.macs_head);
    macs.set::<8, _>(exit.macs_tail);
}

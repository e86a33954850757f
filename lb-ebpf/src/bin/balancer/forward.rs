//! Sends a frame on to its backend.

use lb_common::{
    flow::{Address, Family},
    image::{Backend, Exit, Route, Tag},
    tunnel::Tunnel,
};
use lb_ebpf::rewrite::{Outgoing, is_addressed_to};
pub use lb_ebpf::rewrite::{rewrite, write_macs};

use crate::{
    compose::sum_bytes,
    frame::{Bytes, Frame, checked_once},
    plain::{Ipv4, Plain},
    verdict::{Action, CONSUMED, SEND_BACK},
    vlan,
};

impl Outgoing for Frame {
    #[inline(always)]
    fn bytes(self) -> Bytes<0> {
        self.first_buffer()
    }

    #[inline(always)]
    fn make_room(self, tunnel: Tunnel, outer: Family) -> Option<()> {
        self.grow_head(tunnel.overhead(outer).into())
    }

    #[inline(always)]
    fn plain_ipv4(self) -> Option<(u8, [Address; 2])> {
        Ipv4::of(self).map(|ip| (ip.protocol(), [ip.source(), ip.destination()]))
    }

    #[inline(always)]
    fn sum(self, start: u32, length: u32) -> u32 {
        sum_bytes(self, start, length)
    }
}

/// Whether a frame is on its way there already, and only flooded here by a switch. Two balancers
/// would send it back and forth for ever, since `l2` leaves the TTL alone.
#[inline(always)]
pub fn is_flooded(frame: Frame, backend: &Backend) -> bool {
    backend.route == Route::L2
        && frame.head().is_some_and(|macs| is_addressed_to(macs, &backend.exit))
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

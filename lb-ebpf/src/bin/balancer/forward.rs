//! Sends a frame on to its backend.

use lb_common::{
    flow::{Address, Family},
    hints::usually,
    image::{Backend, Exit, Image, Lane, Number, Route, Tag},
    tunnel::Tunnel,
};
use lb_ebpf::rewrite::{Outgoing, is_addressed_to, rewrite_simply};
pub use lb_ebpf::rewrite::{rewrite, write_macs};

use crate::{
    compose::sum_bytes,
    frame::{Bytes, Frame, checked_once},
    maps::count,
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

/// For a plain packet that is `length` long. `hash` is its flow's. On `None` it is unchanged.
#[inline(always)]
pub fn forward<P: Plain, const IS_SIMPLE: bool>(
    frame: Frame,
    image: &impl Image,
    lane: &Lane,
    number: Number,
    length: u32,
    hash: u64,
) -> Option<Action> {
    let backend = lane.backend(image, number)?;
    let counter = lane.counters.backend(backend.column_at(number));
    // No backend, and one that cannot be reached, has an MTU of 0.
    usually(length <= backend.mtu.into())?;
    let rewrite = if IS_SIMPLE { rewrite_simply } else { rewrite };
    rewrite(frame, backend, P::FAMILY, length, hash)?;
    count(counter, 1, length);
    Some(send(frame, &backend.exit, backend.tag))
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
    core::hint::cold_path();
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

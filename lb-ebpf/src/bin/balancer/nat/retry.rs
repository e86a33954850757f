//! A backend that still has a connection on a port answers a SYN there with a bare ACK
//! (RFC 9293, 3.5.1). Most clients would then wait a second before they try again. So the
//! balancer resets the old connection, and sends the SYN again from another port. A half-open
//! connection is reset by the SYN itself, which is then sent again from the same port.

use lb_common::{
    counters::{CounterId, DropReason},
    flow::flags,
    nat::Retry,
    slow::Errand,
    stage::Stage,
};

use super::options;
use crate::{
    answer,
    compose::Tcp,
    frame::Frame,
    maps,
    read::read_headers,
    scratch::Scratch,
    slow,
    verdict::{Action, drop},
};

/// Turns the backend's answer into the client's SYN, which `scratch.out` has the flow of, and
/// starts over with that.
#[inline(always)]
pub fn send_again(
    frame: Frame,
    scratch: &mut Scratch,
    retry: Retry,
    counters: CounterId,
) -> Action {
    // One packet cannot become two here, so the reset goes by way of the controller.
    if answer::reset(frame, &scratch.packet).is_some() {
        slow::hand_over_copy(frame, Errand::ROUTE, 0);
    }
    if write_syn(frame, scratch, retry).is_some() {
        scratch.nat.tries_left = Some(retry.offer.tries_left);
        read_headers(frame);
        maps::jump(frame, Stage::Translate);
        scratch.nat.tries_left = None;
    }
    drop(frame, counters, DropReason::NoFlow)
}

#[inline(never)]
fn write_syn(frame: Frame, scratch: &Scratch, retry: Retry) -> Option<()> {
    let syn =
        Tcp { sequence: retry.sequence, acknowledged: 0, flags: flags::SYN, window: u16::MAX };
    syn.replace(frame, &scratch.out.flow, options::write_offer(retry.offer))
}

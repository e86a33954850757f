//! What becomes of a packet, and the one place where drops are counted.

use core::hint::cold_path;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use aya_log_ebpf::debug;
use lb_common::counters::{CounterId, DropReason};

use crate::{
    frame::{Frame, checked_once},
    maps::count,
    parse::{Ip, Ipv4, Ipv6, ether_type},
};

/// What the program returns to the driver.
pub type Action = u32;

/// Not ours, and untouched.
pub const PASS: Action = XDP_PASS;
/// Out of the interface that it came in by.
pub const SEND_BACK: Action = XDP_TX;
/// Taken over by the controller.
pub const CONSUMED: Action = XDP_DROP;

/// For a dropped packet that may have been turned into an answer.
#[inline(always)]
pub fn answered(answer: Option<()>, dropped: Action) -> Action {
    answer.map_or(dropped, |()| SEND_BACK)
}

/// `counters` are the host's or a service's, as the reason has it.
#[inline(always)]
pub fn drop(frame: Frame, counters: CounterId, reason: DropReason) -> Action {
    cold_path();
    note_drop(frame, counters.drops(reason).0, reason as u32);
    XDP_DROP
}

// Not `#[cold]`: that makes a second text section, and aya 0.14 then links calls wrongly.
checked_once! {
    fn note_drop(frame, counter, reason) {
        count(CounterId(counter), frame.length() as u32);
        log(frame, reason as u8);
        0
    }
}

/// Costs nothing unless the controller loads the program with this level on. It puts the
/// reason's name in place of its number.
#[inline(always)]
fn log(frame: Frame, reason: u8) {
    const IPV4_MAPPED: u32 = 0xffff_u32.to_be();
    let addresses = match frame.head().map(ether_type) {
        Some(Ipv4::ETHER_TYPE) => Ipv4::of(frame)
            .map(|ip| [ip.source(), ip.destination()].map(|a| [0, 0, IPV4_MAPPED, a.0[0]])),
        _ => Ipv6::of(frame).map(|ip| [ip.source().0, ip.destination().0]),
    };
    // One line for both families, as each costs the verifier dearly.
    if let Some([from, to]) = addresses.map(bytemuck::must_cast::<_, [[u8; 16]; 2]>) {
        debug!(&frame.context(), "{} {:i} > {:i}", reason, from, to);
    }
}

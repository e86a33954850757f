//! What becomes of a packet. Each is counted once: where it is forwarded, or here.

use core::hint::cold_path;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use lb_common::counters::{CounterId, DropReason};

use crate::{
    frame::{Frame, checked_once},
    log,
    maps::count,
    vlan,
};

/// What the program returns to the driver.
pub type Action = u32;

/// Out of the interface that it came in by.
pub const SEND_BACK: Action = XDP_TX;
/// Taken over by the controller.
pub const CONSUMED: Action = XDP_DROP;

/// Not ours, and as it came.
#[inline(always)]
pub fn pass(frame: Frame) -> Action {
    restore_tag(frame);
    pass_untagged(frame)
}

#[inline(always)]
pub fn pass_untagged(frame: Frame) -> Action {
    tally(frame, CounterId::PASSED);
    XDP_PASS
}

/// For a question that has been turned into its answer.
#[inline(always)]
pub fn answer(frame: Frame) -> Action {
    tally(frame, CounterId::ANSWERED);
    restore_tag(frame);
    SEND_BACK
}

/// For a dropped packet that may have been turned into a refusal.
#[inline(always)]
pub fn answered(frame: Frame, refusal: Option<()>, dropped: Action) -> Action {
    refusal.map_or(dropped, |()| {
        restore_tag(frame);
        SEND_BACK
    })
}

/// `counters` are the host's or a service's, as the reason has it.
#[inline(always)]
pub fn drop(frame: Frame, counters: CounterId, reason: DropReason) -> Action {
    cold_path();
    note_drop(frame, counters.drops(reason).0, reason as u32);
    XDP_DROP
}

#[inline(always)]
fn tally(frame: Frame, event: CounterId) {
    count(event, 0, frame.packets());
}

checked_once! {
    fn restore_tag(frame) {
        vlan::restore(frame);
        0
    }
}

// Not `#[cold]`: that makes a second text section, and aya 0.14 then links calls wrongly.
checked_once! {
    fn note_drop(frame, counter, reason) {
        tally(frame, CounterId(counter));
        tally(frame, CounterId::DROPPED);
        count(CounterId::TRAIL, 0, reason.wrapping_add(1));
        log::note(reason as u8);
        0
    }
}

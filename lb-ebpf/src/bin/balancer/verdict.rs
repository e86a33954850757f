//! What becomes of a packet, and the one place where drops are counted.

use core::hint::cold_path;

use aya_ebpf::bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX};
use aya_log_ebpf::debug;
use lb_common::{
    counters::{CounterId, DropReason},
    flow::Family,
    image::Lane,
};

use crate::{
    frame::Frame,
    maps::count,
    parse::Ip,
    too_big,
};

pub enum Verdict {
    /// Not ours.
    Pass,
    /// Rewritten and counted: this XDP action sends it on.
    Send(u32),
    Drop(CounterId, DropReason),
    /// Dropped, and the client is told what would fit.
    TooBig(CounterId, u16),
}

impl Verdict {
    #[inline(always)]
    pub fn drop(reason: DropReason) -> Self {
        cold_path();
        Self::Drop(CounterId::HOST, reason)
    }

    #[inline(always)]
    pub fn drop_in(lane: &Lane, reason: DropReason) -> Self {
        cold_path();
        Self::Drop(lane.counters, reason)
    }

    #[inline(always)]
    pub fn carry_out<I: Ip>(self, frame: Frame) -> u32 {
        match self {
            Self::Pass => XDP_PASS,
            Self::Send(action) => action,
            Self::Drop(counters, reason) => {
                note_drop::<I>(frame, counters, reason);
                XDP_DROP
            }
            Self::TooBig(counters, mtu) => {
                note_drop::<I>(frame, counters, DropReason::TooBig);
                if too_big::answer(frame, I::FAMILY, mtu) { XDP_TX } else { XDP_DROP }
            }
        }
    }
}

/// The log lines cost nothing unless the controller loads the program with their level on.
#[inline(never)]
fn note_drop<I: Ip>(frame: Frame, counters: CounterId, reason: DropReason) {
    count(counters.drops(reason), frame.length() as u32);
    let Some(ip) = frame.head().and_then(I::after) else { return };
    let (from, to) = (ip.source().0, ip.destination().0);
    // The controller puts the reason's name in place of its number.
    let reason = reason as u8;
    match I::FAMILY {
        Family::V4 => {
            let (from, to) = (u32::from_be(from[0]), u32::from_be(to[0]));
            debug!(frame.0, "{} {:i} > {:i}", reason, from, to);
        }
        Family::V6 => {
            let [from, to]: [[u8; 16]; 2] = bytemuck::must_cast([from, to]);
            debug!(frame.0, "{} {:i} > {:i}", reason, from, to);
        }
    }
}

//! The further programs, and the order in which a packet is offered to them. Each has the
//! registers and the stack to itself, and a jump costs less than a call.
//!
//! ```text
//! turnout -> steady -+-> steer ---------+-> rare
//!                    |                  |
//!                    +-> nat <-> open --+
//! ```
//!
//! Without a service that translates, only `steer` and `rare` are loaded.

use core::hint::cold_path;

use aya_ebpf::{
    macros::{socket_filter, xdp},
    programs::{SkBuffContext, XdpContext},
};

use crate::{
    frame::Frame,
    maps::{self, Stage},
    nat, rare, read, steer,
    verdict::{Action, pass},
};

#[inline(always)]
pub fn leave_common_path(frame: Frame) -> Action {
    cold_path();
    maps::jump(frame, Stage::Steady);
    maps::jump(frame, Stage::Steer);
    pass(frame)
}

#[xdp(frags)]
fn turnout_steer(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    steer::plain(frame).unwrap_or_else(|| {
        read::arrival(frame);
        go_to_rare(frame)
    })
}

#[xdp(frags)]
fn turnout_steady(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    nat::steady(frame).unwrap_or_else(|| {
        if read::arrival(frame) {
            maps::jump(frame, Stage::Translate);
        }
        go_to_rare(frame)
    })
}

#[xdp(frags)]
fn turnout_nat(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    nat::translate(frame).unwrap_or_else(|| go_to_rare(frame))
}

#[xdp(frags)]
fn turnout_open(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    nat::open(frame).unwrap_or_else(|| go_to_rare(frame))
}

#[xdp(frags)]
fn turnout_rare(context: XdpContext) -> u32 {
    rare::handle(Frame::new(&context))
}

#[inline(always)]
fn go_to_rare(frame: Frame) -> Action {
    maps::jump(frame, Stage::Rare);
    pass(frame)
}

/// Run by the controller, which has no other way to read the tick count.
#[socket_filter]
fn read_clock(_: SkBuffContext) -> i64 {
    maps::publish_clock();
    0
}

//! The further programs, and the order in which a packet is offered to them. Each has the
//! registers and the stack to itself, and a jump costs less than a call.
//!
//! ```text
//! turnout -> steady -+-> steer ---------+-> rare
//!                    |                  |
//!                    +-> nat <-> open --+
//! ```
//!
//! Without a service that translates, only `steer` and `rare` are loaded. With `--log debug`, a
//! packet that is dropped ends in `log`.

use core::hint::cold_path;

use aya_ebpf::{macros::xdp, programs::XdpContext};
use lb_common::stage::Stage;

use crate::{
    frame::Frame,
    log, maps, nat, rare, read, steer,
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
#[inline(always)]
fn turnout_steer(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    steer::plain(frame).unwrap_or_else(|| {
        read::arrival(frame);
        go_to_rare(frame)
    })
}

#[xdp(frags)]
#[inline(always)]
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
#[inline(always)]
fn turnout_nat(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    nat::translate(frame).map_or_else(|| go_to_rare(frame), |action| log::on_leaving(frame, action))
}

#[xdp(frags)]
#[inline(always)]
fn turnout_open(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    nat::open(frame).map_or_else(|| go_to_rare(frame), |action| log::on_leaving(frame, action))
}

#[xdp(frags)]
#[inline(always)]
fn turnout_rare(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    log::on_leaving(frame, rare::handle(frame))
}

#[xdp(frags)]
#[inline(always)]
fn turnout_log(context: XdpContext) -> u32 {
    log::write(Frame::new(&context))
}

#[inline(always)]
pub fn go_to_rare(frame: Frame) -> Action {
    maps::jump(frame, Stage::Rare);
    pass(frame)
}

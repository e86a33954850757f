//! A line for each drop, if the controller has asked for them.
//!
//! It is written in a program of its own. aya-log's code has a loop that makes recent verifiers
//! start over many times, which takes seconds in a large one.

use aya_log_ebpf::debug;
use lb_common::{
    features::Features,
    flow::{Family, Flow},
    stage::Stage,
};

use crate::{
    frame::Frame,
    maps,
    verdict::{Action, CONSUMED},
};

/// Its part of the [`Scratch`](crate::scratch::Scratch).
pub struct Line {
    reason: Option<u8>,
    flow: Flow,
    action: Action,
}

/// For the packet that is being dropped.
#[inline(always)]
pub fn note(reason: u8) {
    if maps::is_loaded(Features::LOGS)
        && let Some(scratch) = maps::scratch()
    {
        (scratch.line.reason, scratch.line.flow) = (Some(reason), scratch.packet.flow);
    }
}

/// Ends a program that may have dropped its packet.
#[inline(always)]
pub fn on_leaving(frame: Frame, action: Action) -> Action {
    if maps::is_loaded(Features::LOGS)
        && let Some(scratch) = maps::scratch().filter(|it| it.line.reason.is_some())
    {
        scratch.line.action = action;
        maps::jump(frame, Stage::Log);
    }
    action
}

/// The controller puts the reason's name in place of its number.
#[inline(always)]
pub fn write(frame: Frame) -> Action {
    const IPV4_MAPPED: u32 = 0xffff_u32.to_be();
    let Some(scratch) = maps::scratch() else { return CONSUMED };
    let Line { reason, flow, action } = &mut scratch.line;
    let addresses = [flow.client, flow.service].map(|address| match flow.family {
        Family::V4 => [0, 0, IPV4_MAPPED, address.0[0]],
        Family::V6 => address.0,
    });
    let [from, to]: [[u8; 16]; 2] = bytemuck::must_cast(addresses);
    if let Some(reason) = reason.take() {
        debug!(&frame.context(), "{} {:i} > {:i}", reason, from, to);
    }
    *action
}

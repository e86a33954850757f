//! Asks a lane's scheduler, in functions that the verifier checks once.

use lb_common::{
    features::Features,
    flow::Flow,
    image::{Lane, Number},
    schedule::{Effect, Scheduler},
};

use crate::{
    frame::{Frame, checked_once},
    maps::{self, FlowTable, Mapped},
};

/// What the functions below work on, as they can be given no pointers.
pub struct Subject {
    lane: Lane,
    flow: Flow,
}

impl Subject {
    /// Not inlined, or the copies would pass through the caller's stack.
    #[inline(never)]
    fn set(lane: &Lane, flow: &Flow) {
        if let Some(scratch) = maps::scratch() {
            scratch.subject = Self { lane: *lane, flow: *flow };
        }
    }
}

/// The backend for a new flow, whose slot has `current`.
#[inline(always)]
pub fn pick(frame: Frame, lane: &Lane, flow: &Flow, current: Number) -> Number {
    if !maps::is_loaded(Features::SCHEDULES) {
        return current;
    }
    Subject::set(lane, flow);
    Number::from_low_bits(pick_for_subject(frame, current.0.into()))
}

/// The backend for a datagram that is a flow of its own. `None` if that takes [`pick`].
#[inline(always)]
pub fn pick_alone(image: &Mapped, lane: &Lane) -> Option<Number> {
    maps::is_loaded(Features::SCHEDULES).then_some(())?;
    Scheduler::of(image, lane, image)?.pick_for_anyone()
}

/// Does nothing unless the lane schedules.
#[inline(always)]
pub fn settle(frame: Frame, lane: &Lane, flow: &Flow, effect: Effect) {
    if maps::is_loaded(Features::SCHEDULES) && lane.schedules() && !effect.is_none() {
        Subject::set(lane, flow);
        settle_subject(
            frame,
            effect.joined.0.into(),
            effect.left.0.into(),
            effect.renewed.0.into(),
        );
    }
}

checked_once! {
    fn pick_for_subject(_frame, current) {
        let pick = || {
            let (image, Subject { lane, flow }) = (Mapped::open()?, &maps::scratch()?.subject);
            Some(Scheduler::of(&image, lane, &image)?.pick(flow, Number(current as u16), &FlowTable))
        };
        pick().map_or(current, |number| number.0.into())
    }
}

checked_once! {
    fn settle_subject(_frame, joined, left, renewed) {
        let settle = || {
            let (image, Subject { lane, flow }) = (Mapped::open()?, &maps::scratch()?.subject);
            let [joined, left, renewed] = [joined, left, renewed].map(Number::from_low_bits);
            let effect = Effect { joined, left, renewed };
            Scheduler::of(&image, lane, &image).map(|it| it.settle(flow, effect, &FlowTable))
        };
        settle().is_some().into()
    }
}

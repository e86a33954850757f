//! A packet that its slot does not place: by its payload, by a scheduler, or by `sticky`.

use lb_common::{
    flow::Flow,
    image::{Directory, Image, Lane, Number},
    key::Key,
    schedule::{Effect, Scheduler},
};

use crate::{
    frame::{Frame, checked_once},
    maps::{self, Flat, FlowTable, Mapped, Paged, SharedBoard, count},
    payload,
    read::leave_for_later_fragments,
    scratch::Scratch,
};

/// What the functions below work on, as they can be given no pointers.
pub struct Subject {
    lane: Lane,
    flow: Flow,
}

impl Subject {
    /// Not inlined, or the copies would pass through the caller's stack.
    #[inline(never)]
    fn set(&mut self, lane: &Lane, flow: &Flow) {
        *self = Self { lane: *lane, flow: *flow };
    }
}

/// Sets [`Scratch::wish`] for a datagram that chooses its own backend. It does so once, however
/// often the datagram comes by.
#[inline(always)]
pub fn wish<M: Mapped>(
    frame: Frame,
    image: &M,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) {
    if scratch.wish.0 >= lane.backends {
        scratch.wish = Number::NONE;
    }
    if lane.has(Lane::READS_IDS | Lane::SPLITS) && !scratch.packet.piece.is_later() {
        if scratch.wish == Number::NONE {
            scratch.wish = choose_alone(frame, image, directory, lane, scratch);
        }
        leave_for_later_fragments(scratch, scratch.wish);
    }
}

#[inline(always)]
fn choose_alone<M: Mapped>(
    frame: Frame,
    image: &M,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) -> Number {
    let packet = &scratch.packet;
    let place = (packet.transport().wrapping_add(8), packet.payload_length().wrapping_sub(8));
    let named = payload::named(frame, place, image, lane);
    if named.is_odd() {
        let (missing, long) = (lane.counters.missing_keys(), lane.counters.long_keys());
        count(if named.key == Key::MISSING { missing } else { long }, 0, frame.packets());
    }
    if named.backend != Number::NONE || !lane.has(Lane::SPLITS) {
        return named.backend;
    }
    pick_for_packet(frame, image, directory, lane, scratch)
}

/// The backend for the packet's flow, were it new.
#[inline(always)]
pub fn pick_for_packet<M: Mapped>(
    frame: Frame,
    image: &M,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) -> Number {
    let current = current(image, directory, lane, &scratch.packet.flow);
    if !lane.schedules() {
        return current;
    }
    pick::<M>(frame, lane, &scratch.packet.flow, current, &mut scratch.subject)
}

#[inline(never)]
fn current(image: &impl Image, directory: &Directory, lane: &Lane, flow: &Flow) -> Number {
    lane.slot_of(image, directory, flow).map_or(Number::NONE, |slot| slot.current())
}

#[inline(always)]
pub fn pick<M: Mapped>(
    frame: Frame,
    lane: &Lane,
    flow: &Flow,
    current: Number,
    subject: &mut Subject,
) -> Number {
    subject.set(lane, flow);
    let pick = if M::IS_FLAT { pick_flat } else { pick_paged };
    Number::from_low_bits(pick(frame, current.0.into()))
}

/// Does nothing unless the lane schedules.
#[inline(always)]
pub fn settle<M: Mapped>(
    frame: Frame,
    lane: &Lane,
    flow: &Flow,
    effect: Effect,
    subject: &mut Subject,
) {
    if lane.schedules() && !effect.is_none() {
        subject.set(lane, flow);
        let settle = if M::IS_FLAT { settle_flat } else { settle_paged };
        settle(frame, effect.joined.0.into(), effect.left.0.into(), effect.renewed.0.into());
    }
}

macro_rules! for_image {
    ($image:ty: $pick:ident, $settle:ident) => {
        checked_once! {
            fn $pick(_frame, current) {
                let pick = || {
                    let (image, Subject { lane, flow }) = (<$image>::open()?, &maps::scratch()?.subject);
                    let board = SharedBoard(image);
                    Some(Scheduler::of(&image, lane, &board)?.pick(flow, Number(current as u16), &FlowTable))
                };
                pick().map_or(current, |number| number.0.into())
            }
        }

        checked_once! {
            fn $settle(_frame, joined, left, renewed) {
                let settle = || {
                    let (image, Subject { lane, flow }) = (<$image>::open()?, &maps::scratch()?.subject);
                    let [joined, left, renewed] = [joined, left, renewed].map(Number::from_low_bits);
                    let (board, effect) = (SharedBoard(image), Effect { joined, left, renewed });
                    Scheduler::of(&image, lane, &board).map(|it| it.settle(flow, effect, &FlowTable))
                };
                settle().is_some().into()
            }
        }
    };
}

for_image!(Flat: pick_flat, settle_flat);
for_image!(Paged: pick_paged, settle_paged);

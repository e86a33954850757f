//! The backend that a packet asks for apart from any entry, once it has been read into the
//! [`Scratch`]: by its payload, or by its turn.

use lb_common::{
    flow::Flow,
    image::{Directory, Image, Lane, Number},
};

use crate::{
    frame::Frame, maps::Mapped, payload, read::leave_for_later_fragments, schedule::pick,
    scratch::Scratch,
};

/// Sets [`Scratch::wish`] for a datagram that chooses its own backend. It does so once, however
/// often the datagram comes by.
#[inline(always)]
pub fn make(
    frame: Frame,
    image: &Mapped,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) {
    if scratch.wish.0 >= lane.backends {
        scratch.wish = Number::NONE;
    }
    if lane.reads_payload() && !scratch.packet.piece.is_later() {
        if scratch.wish == Number::NONE {
            scratch.wish = choose_alone(frame, image, directory, lane, scratch);
        }
        leave_for_later_fragments(scratch, scratch.wish);
    }
}

#[inline(always)]
fn choose_alone(
    frame: Frame,
    image: &Mapped,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) -> Number {
    let packet = &scratch.packet;
    let place = (packet.transport().wrapping_add(8), packet.payload_length().wrapping_sub(8));
    let named = payload::named(frame, place, image, directory, lane);
    if named != Number::NONE || !lane.has(Lane::SPLITS) {
        return named;
    }
    pick_for_packet(frame, image, directory, lane, scratch)
}

/// The backend for the packet's flow, were it new.
#[inline(always)]
pub fn pick_for_packet(
    frame: Frame,
    image: &Mapped,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) -> Number {
    let current = current(image, directory, lane, &scratch.packet.flow);
    if !lane.schedules() {
        return current;
    }
    pick(frame, lane, &scratch.packet.flow, current)
}

#[inline(never)]
fn current(image: &impl Image, directory: &Directory, lane: &Lane, flow: &Flow) -> Number {
    lane.slot_of(image, directory, flow).map_or(Number::NONE, |slot| slot.current())
}

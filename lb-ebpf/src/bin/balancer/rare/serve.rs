//! Any packet of a service that does not translate.

use lb_common::{
    choose::{self, slot_hash},
    counters::{CounterId, DropReason},
    flow::Flow,
    image::{Backend, Directory, Image, Lane, Number, Route},
};

use crate::{
    forward::{is_flooded, rewrite, send},
    frame::Frame,
    maps::{FlowTable, count},
    read,
    scratch::Scratch,
    slow,
    verdict::{Action, drop, pass},
};

#[inline(always)]
pub fn choose<'a>(
    frame: Frame,
    image: &'a impl Image,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) -> Option<&'a Backend> {
    read::wish(frame, image, lane, scratch);
    let packet = &scratch.packet;
    if scratch.wish != Number::NONE {
        return lane.backend(image, scratch.wish);
    }
    if packet.piece.is_later() {
        return look(image, directory, lane, &packet.flow);
    }
    let number = choose::choose(image, lane, slot_hash(directory, &packet), &packet, &FlowTable)?;
    read::leave_for_later_fragments(scratch, number);
    lane.backend(image, number)
}

#[inline(never)]
pub fn look<'a>(
    image: &'a impl Image,
    directory: &Directory,
    lane: &Lane,
    flow: &Flow,
) -> Option<&'a Backend> {
    choose::look(image, directory, lane, flow, &FlowTable)
}

#[inline(never)]
pub fn deliver(
    frame: Frame,
    directory: &Directory,
    counters: CounterId,
    backend: &Backend,
    scratch: &Scratch,
) -> Action {
    let (packet, mtu) = (&scratch.packet, u32::from(backend.mtu));
    let (family, length) = (packet.flow.family, packet.length);
    match backend.route {
        Route::NO_BACKEND => return drop(frame, counters, DropReason::NoBackend),
        Route::NO_NEXT_HOP => return drop(frame, counters, DropReason::NoNextHop),
        _ if is_flooded(frame, backend) => return pass(frame),
        // No error may be answered with another.
        _ if length > mtu && packet.is_icmp() => return drop(frame, counters, DropReason::TooBig),
        _ if length > mtu => return slow::oversize(frame, scratch, family, mtu, counters),
        _ => {}
    }
    if rewrite(frame, backend, family, length, slot_hash(directory, &packet)).is_none() {
        return drop(frame, counters, DropReason::NoHeadroom);
    }
    count(backend.counter, frame.packets(), length);
    send(frame, &backend.exit, backend.tag)
}

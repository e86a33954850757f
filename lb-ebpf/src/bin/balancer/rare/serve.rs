//! Any packet of a service that does not translate.

use lb_common::{
    choose::{self, Packet, flow_hash},
    counters::{CounterId, DropReason},
    flow::Flow,
    image::{Backend, Directory, Image, Lane, Number, Route},
};

use crate::{
    answer,
    forward::{is_flooded, rewrite, send},
    frame::Frame,
    maps::{FlowTable, Mapped, count},
    read,
    scratch::Scratch,
    slow, steer,
    verdict::{Action, answered, drop, pass},
    wish,
};

#[inline(always)]
pub fn choose<'a>(
    frame: Frame,
    image: &'a Mapped,
    directory: &Directory,
    lane: &Lane,
    scratch: &mut Scratch,
) -> Option<&'a Backend> {
    wish::make(frame, image, directory, lane, scratch);
    let Scratch { packet, wish, .. } = scratch;
    if *wish != Number::NONE || lane.has(Lane::SPLITS) {
        return lane.backend(image, *wish);
    }
    if packet.piece.is_later() {
        return look(image, directory, lane, &packet.flow);
    }
    let flow = (&packet.flow, (&*packet).segment(lane.protocol));
    let number = steer::by_flow(frame, image, directory, lane, flow);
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
        Route::REJECT => {
            let dropped = drop(frame, counters, DropReason::NoBackend);
            return answered(frame, answer::refusal(frame, packet), dropped);
        }
        Route::NO_NEXT_HOP => return drop(frame, counters, DropReason::NoNextHop),
        _ if is_flooded(frame, backend) => return pass(frame),
        // No error may be answered with another.
        _ if length > mtu && packet.is_icmp() => return drop(frame, counters, DropReason::TooBig),
        _ if length > mtu => return slow::oversize(frame, scratch, family, mtu, counters),
        _ => {}
    }
    if rewrite(frame, backend, family, length, flow_hash(directory, &packet)).is_none() {
        return drop(frame, counters, DropReason::NoHeadroom);
    }
    count(counters.backend(backend.column), frame.packets(), length);
    send(frame, &backend.exit, backend.tag)
}

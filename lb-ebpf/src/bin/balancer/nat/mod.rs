//! NAT, in both directions:
//!
//! ```text
//! parse -+-> a lane that translates -> find or open the flow -> rewrite -> to the backend
//!        +-> a flow's inside tuple ---------------------------> rewrite -> route to the client
//! ```
//!
//! It is a program of its own, which the balancer jumps to with the packets that it does not
//! forward itself. It is compiled once for both families, and keeps its work in a per-CPU
//! [`Scratch`] for lack of stack.

mod errors;
mod open;
mod options;
mod packet;
mod retry;
mod rewrite;

use lb_common::{
    counters::{CounterId, DropReason},
    flow::{Flow, TCP},
    image::{Backend, Directory, Exit, Image, Lane, ReturnRoute},
    nat::{NatTable, Record, Reply, Request, Stale, Translation},
};
pub use open::open;
use packet::Parsed;
use rewrite::{Direction, rewrite};

use crate::{
    answer,
    forward::{send, set_macs},
    frame::Frame,
    icmp::{self, Problem},
    maps::{self, Mapped, Stage, Translations, count},
    verdict::{Action, CONSUMED, PASS, answered, drop},
};

pub struct Scratch {
    packet: Parsed,
    out: Translation,
    error: errors::Error,
    opening: open::Opening,
    /// Set only across the jumps that start over with a SYN of the balancer's own.
    tries_left: Option<u8>,
}

/// Returns [`PASS`] for a packet that is none of NAT's.
#[inline(always)]
pub fn translate<M: Mapped>(frame: Frame) -> Action {
    let (Some(image), Some(scratch)) = (M::open(), maps::scratch()) else { return PASS };
    let (Some(directory), Some(())) = (image.directory(), scratch.packet.read(frame)) else {
        return PASS;
    };
    let (image, tries_left) = (&image, scratch.tries_left.take());
    let Scratch { packet, out, .. } = scratch;
    if packet.protocol == icmp::protocol(packet.flow.family) {
        return errors::translate(frame, image, directory, scratch);
    }
    let lane = lane_of(image, directory, &packet.flow, packet.protocol);
    if let Some(lane) = lane {
        if lane.translates == 0 {
            return PASS;
        }
        if packet.hop_limit <= 1 {
            return expire(frame, lane.counters, packet);
        }
        if let Some(backend) = request(image, directory, lane, packet).follow(out) {
            return to_backend(frame, scratch, backend, lane.counters);
        }
    }
    // Even on a lane's port: a flow may have drawn that as its source before the lane came.
    if lane.is_none() || !packet.tcp.is_syn() {
        out.flow = packet.flow.reversed();
        if let Some(found) = Reply::look(image, directory, packet.protocol, &Translations, out) {
            return reply(frame, image, directory, &found, scratch);
        }
    }
    let Some(lane) = lane else {
        let is_ours = is_for_routed_source(image, directory, &packet.flow);
        return if is_ours { refuse(frame, CounterId::HOST, packet) } else { PASS };
    };
    if packet.protocol == TCP && !packet.tcp.is_syn() {
        return refuse(frame, lane.counters, packet);
    }
    scratch.tries_left = tries_left;
    maps::jump(frame, Stage::Open);
    drop(frame, lane.counters, DropReason::TableFull)
}

#[inline(always)]
fn request<'a, 'p, I>(
    image: &'a I,
    directory: &'a Directory,
    lane: &'a Lane,
    packet: &'p Parsed,
) -> Request<'a, 'p, I, Translations> {
    Request {
        image,
        directory,
        lane,
        outside: &packet.flow,
        tcp: &packet.tcp,
        table: &Translations,
    }
}

#[inline(never)]
fn lane_of<'a>(
    image: &'a impl Image,
    directory: &Directory,
    flow: &Flow,
    protocol: u8,
) -> Option<&'a Lane> {
    directory.lane_of(image, flow, protocol)
}

#[inline(always)]
fn to_backend(frame: Frame, scratch: &Scratch, backend: &Backend, counters: CounterId) -> Action {
    if backend.mtu == 0 {
        return drop(frame, counters, DropReason::NoNextHop);
    }
    match rewrite_to_fit(frame, scratch, Direction::Request, backend.mtu.into(), counters) {
        PASS => {
            count(backend.counter, scratch.packet.length);
            leave(frame, &backend.exit)
        }
        refused => refused,
    }
}

#[inline(always)]
fn reply(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    reply: &Reply,
    scratch: &mut Scratch,
) -> Action {
    let Scratch { packet, out, .. } = scratch;
    let counters = reply.lane.counters;
    if packet.hop_limit <= 1 {
        return expire(frame, counters, packet);
    }
    match reply.staleness(&packet.tcp) {
        Some(Stale::Refusal(again)) => return retry::send_again(frame, scratch, again),
        Some(Stale::Handshake) => return drop(frame, counters, DropReason::NoFlow),
        None => {}
    }
    reply.follow(&packet.tcp, Translations.now());
    out.flow = out.flow.reversed();

    let route = route_to_client(image, directory, reply.found.record, &out.flow);
    let mtu = route.map_or(u32::MAX, |route| route.mtu);
    match rewrite_to_fit(frame, scratch, Direction::Reply, mtu, counters) {
        PASS => to_client(frame, route, counters),
        refused => refused,
    }
}

/// `None` if it is the kernel's to find.
#[inline(never)]
fn route_to_client<'a>(
    image: &'a impl Image,
    directory: &Directory,
    record: &Record,
    back: &Flow,
) -> Option<&'a ReturnRoute> {
    let last = record.route.load();
    let (index, route) = directory.nat.route(image, &back.service, back.family, last)?;
    if index != last {
        record.route.store(index);
    }
    (route.mtu != 0).then_some(route)
}

#[inline(always)]
fn to_client(frame: Frame, route: Option<&ReturnRoute>, counters: CounterId) -> Action {
    let length = frame.packet_length() as u32;
    let action = match route {
        Some(route) => leave(frame, &route.exit),
        None if maps::hand_to_controller(frame).is_some() => CONSUMED,
        None => return drop(frame, counters, DropReason::NoRoute),
    };
    count(counters.replies(), length);
    action
}

#[inline(always)]
fn leave(frame: Frame, exit: &Exit) -> Action {
    set_macs(frame, exit);
    send(frame, exit)
}

/// Returns [`PASS`] once the packet is rewritten, and otherwise what became of it.
#[inline(always)]
fn rewrite_to_fit(
    frame: Frame,
    scratch: &Scratch,
    direction: Direction,
    mtu: u32,
    counters: CounterId,
) -> Action {
    let Scratch { packet, out, .. } = scratch;
    let header = packet.header_length_as(out.flow.family);
    if header + packet.payload_length() > mtu {
        let dropped = drop(frame, counters, DropReason::TooBig);
        let fits = (mtu + packet.header_length).saturating_sub(header);
        return answered(answer::too_big(frame, packet.flow.family, fits), dropped);
    }
    match rewrite(frame, packet, out, direction) {
        Some(()) => PASS,
        None => drop(frame, counters, DropReason::NoHeadroom),
    }
}

#[inline(never)]
fn expire(frame: Frame, counters: CounterId, packet: &Parsed) -> Action {
    let (dropped, family) = (drop(frame, counters, DropReason::TtlExpired), packet.flow.family);
    answered(answer::error(frame, family, &Problem::time_exceeded(family)), dropped)
}

#[inline(never)]
fn refuse(frame: Frame, counters: CounterId, packet: &Parsed) -> Action {
    let dropped = drop(frame, counters, DropReason::NoFlow);
    match packet.protocol {
        TCP => answered(answer::reset(frame, &packet.flow, &packet.tcp), dropped),
        _ => dropped,
    }
}

/// Whether a packet goes to a `source` that the host does not hold, and so will not answer for.
#[inline(never)]
fn is_for_routed_source(image: &impl Image, directory: &Directory, flow: &Flow) -> bool {
    let route = directory.nat.route(image, &flow.service, flow.family, 0);
    route.is_some_and(|(_, route)| route.is_source != 0)
}

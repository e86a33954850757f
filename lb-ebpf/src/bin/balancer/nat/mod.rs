//! NAT, in both directions:
//!
//! ```text
//! parse -+-> a lane that translates -> find or open the flow -> rewrite -> to the backend
//!        +-> a flow's inside tuple ---------------------------> rewrite -> route to the client
//! ```
//!
//! It is a program of its own for all that is not [`steady`], compiled once for both families.

mod errors;
mod open;
mod options;
mod replies;
mod retry;
mod rewrite;
mod steady;

use lb_common::{
    counters::{CounterId, DropReason},
    flow::{Flow, TCP},
    headers::Headers,
    image::{Backend, Directory, Exit, Image, Lane, Number, ReturnRoute, Tag},
    nat::{Record, Reply, Request, Stale},
    slow::Errand,
    stage::Stage,
};
pub use open::open;
use rewrite::{Direction, can_become, rewrite};
pub use steady::steady;

use crate::{
    answer,
    forward::{send, set_macs},
    frame::Frame,
    icmp::Problem,
    maps::{self, Mapped, Translations, count},
    rare::lane_of,
    schedule,
    scratch::{Reading, Scratch},
    slow,
    verdict::{Action, CONSUMED, answered, drop},
    wish,
};

/// NAT's part of the [`Scratch`].
pub struct Work {
    error: errors::Error,
    opening: open::Opening,
    /// Set only across the jumps that start over with a SYN of the balancer's own.
    tries_left: Option<u8>,
}

/// `None` for a packet that is none of NAT's.
#[inline(always)]
pub fn translate(frame: Frame) -> Option<Action> {
    let (image, scratch) = (&Mapped::open()?, maps::scratch()?);
    let (directory, tries_left) = (image.directory()?, scratch.nat.tries_left.take());
    if scratch.reading == Reading::Error {
        return errors::translate(frame, image, directory, scratch);
    }
    let lane = lane_of(image, directory, &scratch.packet.flow, scratch.packet.protocol);
    if let Some(lane) = lane {
        lane.translates().then_some(())?;
        if scratch.packet.hop_limit <= 1 {
            return Some(expire(frame, lane.counters, &scratch.packet));
        }
        wish::make(frame, image, directory, lane, scratch);
        let Scratch { packet, wish, out, .. } = scratch;
        if let Some(backend) = request(image, directory, lane, packet, *wish).follow(out) {
            schedule::settle(frame, lane, &packet.flow, out.effect);
            return Some(to_backend(frame, scratch, backend, lane));
        }
    }
    let Scratch { packet, out, .. } = scratch;
    // Even on a lane's port: a flow may have drawn that as its source before the lane came.
    if lane.is_none() || !packet.tcp.is_syn() {
        out.flow = packet.flow.reversed();
        if let Some(found) = Reply::look(image, directory, packet.protocol, &Translations, out) {
            return Some(reply(frame, image, directory, &found, scratch));
        }
    }
    let lane = lane?;
    if packet.piece.is_later() || (packet.protocol == TCP && !packet.tcp.is_syn()) {
        let dropped = drop(frame, lane.counters, DropReason::NoFlow);
        return Some(answered(frame, answer::reset(frame, packet), dropped));
    }
    if lane.schedules() && scratch.wish == Number::NONE {
        scratch.wish = wish::pick_for_packet(frame, image, directory, lane, scratch);
    }
    scratch.nat.tries_left = tries_left;
    maps::jump(frame, Stage::Open);
    Some(drop(frame, lane.counters, DropReason::TableFull))
}

#[inline(always)]
fn request<'a, 'p, I>(
    image: &'a I,
    directory: &'a Directory,
    lane: &'a Lane,
    packet: &'p Headers,
    wish: Number,
) -> Request<'a, 'p, I, Translations> {
    let (outside, tcp) = (&packet.flow, &packet.tcp);
    Request { image, directory, lane, outside, tcp, wish, table: &Translations }
}

#[inline(always)]
fn to_backend(frame: Frame, scratch: &Scratch, backend: &Backend, lane: &Lane) -> Action {
    let counters = lane.counters;
    if maps::is_fenced(lane) {
        return drop(frame, counters, DropReason::Fenced);
    }
    if backend.mtu == 0 {
        return drop(frame, counters, DropReason::NoNextHop);
    }
    if let Err(refused) = rewrite_to_fit(frame, scratch, Direction::Request, backend.mtu, counters)
    {
        return refused;
    }
    count(counters.backend(backend.column), frame.packets(), scratch.packet.length);
    leave(frame, &backend.exit, backend.tag)
}

#[inline(always)]
fn reply(
    frame: Frame,
    image: &Mapped,
    directory: &Directory,
    reply: &Reply,
    scratch: &mut Scratch,
) -> Action {
    let Scratch { packet, out, .. } = scratch;
    let counters = reply.lane.counters;
    if packet.hop_limit <= 1 {
        return expire(frame, counters, packet);
    }
    let staleness = reply.staleness(&packet.tcp, &mut out.effect);
    if staleness.is_none() {
        reply.follow(&packet.tcp, directory, &Translations, &mut out.effect);
    }
    schedule::settle(frame, reply.lane, &out.flow, out.effect);
    match staleness {
        Some(Stale::Refusal(again)) => return retry::send_again(frame, scratch, again, counters),
        Some(Stale::Handshake) => return drop(frame, counters, DropReason::NoFlow),
        None => {}
    }
    if reply.lane.has(Lane::SPLITS) {
        replies::remember(image, &out.flow, packet, reply.found.state.number());
    }
    out.flow = out.flow.reversed();

    let route = route_to_client(image, directory, reply.found.record, &out.flow);
    let mtu = route.map_or(u16::MAX, |route| route.mtu);
    match rewrite_to_fit(frame, scratch, Direction::Reply, mtu, counters) {
        Ok(()) => to_client(frame, route, counters, scratch.packet.length),
        Err(refused) => refused,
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
fn to_client(frame: Frame, route: Option<&ReturnRoute>, counters: CounterId, bytes: u32) -> Action {
    let action = match route {
        Some(route) => leave(frame, &route.exit, route.tag),
        None if slow::hand_over_copy(frame, Errand::ROUTE, 0).is_some() => CONSUMED,
        None => return drop(frame, counters, DropReason::NoRoute),
    };
    count(counters.replies(), frame.packets(), bytes);
    action
}

#[inline(always)]
fn leave(frame: Frame, exit: &Exit, tag: Tag) -> Action {
    set_macs(frame, exit);
    send(frame, exit, tag)
}

/// The error is what became of the packet instead.
#[inline(always)]
fn rewrite_to_fit(
    frame: Frame,
    scratch: &Scratch,
    direction: Direction,
    mtu: u16,
    counters: CounterId,
) -> Result<(), Action> {
    let (packet, family) = (&scratch.packet, scratch.out.flow.family);
    if !can_become(frame, packet, family) {
        return Err(drop(frame, counters, DropReason::Fragment));
    }
    let mtu = packet.limit_as(family, mtu.into());
    if packet.header_length_as(family) + packet.payload_length() > mtu {
        return Err(slow::oversize(frame, scratch, family, mtu, counters));
    }
    rewrite(frame, scratch, direction).ok_or_else(|| drop(frame, counters, DropReason::NoHeadroom))
}

#[inline(never)]
fn expire(frame: Frame, counters: CounterId, packet: &Headers) -> Action {
    let dropped = drop(frame, counters, DropReason::TtlExpired);
    answered(frame, answer::error(frame, Problem::time_exceeded(packet.flow.family)), dropped)
}

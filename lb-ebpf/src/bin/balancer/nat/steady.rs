//! NAT's common packet: plain, in the middle of an open flow, and staying in its family. It is
//! translated without a call and without the scratch. Any other is left unchanged.

use core::hint::cold_path;

use lb_common::{
    flow::{TCP, UDP},
    hints::usually,
    image::{Directory, Image, Lane, Number},
    nat::{Reply, Request, Signals},
    stage::Stage,
};

use super::{leave, rewrite::readdress};
use crate::{
    frame::Frame,
    maps::{self, Mapped, Translations, count},
    plain::{Plain, with_plain},
    rare::pass_if_foreign,
    verdict::Action,
};

#[inline(always)]
pub fn steady(frame: Frame) -> Option<Action> {
    with_plain!(translate(frame))
}

#[inline(always)]
fn translate<P: Plain>(packet: P, frame: Frame) -> Option<Action> {
    let image = &Mapped::open()?;
    let directory = image.directory()?;
    let lane = packet.lane(image, directory);
    if lane.is_some_and(|lane| !lane.translates()) {
        cold_path();
        maps::jump(frame, Stage::Steer);
        return None;
    }
    usually(is_mid_flow(packet))?;
    match lane {
        Some(lane) => request(frame, packet, image, directory, lane),
        None => reply(frame, packet, image, directory),
    }
}

#[inline(always)]
fn is_mid_flow<P: Plain>(packet: P) -> bool {
    let header = match packet.protocol() {
        TCP => packet.quiet_header_length(),
        UDP => Some(8),
        _ => None,
    };
    packet.hop_limit() > 1 && header.and_then(|header| packet.whole_length(header)).is_some()
}

#[inline(always)]
fn request<P: Plain>(
    frame: Frame,
    packet: P,
    image: &Mapped,
    directory: &Directory,
    lane: &Lane,
) -> Option<Action> {
    usually(!maps::is_fenced(lane))?;
    let (outside, tcp, table) = (&packet.flow(), &Signals::default(), &Translations);
    let request = Request { image, directory, lane, outside, tcp, wish: Number::NONE, table };
    let (inside, backend) = request.steady()?;
    let length = packet.length();
    usually(inside.family == P::FAMILY && length <= backend.mtu.into())?;
    readdress::<P>(frame, &inside)?;
    count(lane.counters.backend(backend.column), 1, length);
    Some(leave(frame, &backend.exit, backend.tag))
}

#[inline(always)]
fn reply<P: Plain>(
    frame: Frame,
    packet: P,
    image: &Mapped,
    directory: &Directory,
) -> Option<Action> {
    let (inside, protocol) = (&packet.flow().reversed(), packet.protocol());
    let Some((reply, outside)) = Reply::find(image, directory, (inside, protocol), &Translations)
    else {
        cold_path();
        return pass_if_foreign(packet, frame, image, directory);
    };
    usually(reply.is_steady(packet.acknowledged(), &Translations))?;
    usually(outside.family == P::FAMILY)?;
    let last = reply.found.record.route.load();
    let route = directory.nat.route_if_at(image, &outside.client, P::FAMILY, last)?;
    let length = packet.length();
    usually(length <= route.mtu.into())?;
    readdress::<P>(frame, &outside.reversed())?;
    count(reply.lane.counters.replies(), 1, length);
    Some(leave(frame, &route.exit, route.tag))
}

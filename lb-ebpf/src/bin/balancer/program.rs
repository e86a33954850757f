//! The path of the common packet, which writes nothing but itself and its counter:
//!
//! ```text
//! parse -> find service -> hash to slot -> choose backend -> rewrite -> transmit
//! ```
//!
//! Any other leaves it at the step that fails, unchanged, for one of the further [`stages`].

use core::hint::cold_path;

use aya_ebpf::{macros::xdp, programs::XdpContext};
use lb_common::{
    choose::{flow_hash, follow},
    features::Features,
    hash::scale,
    hints::usually,
    image::{Directory, Image, Lane, Number},
};

use crate::{
    forward::forward,
    frame::Frame,
    maps::{FlowTable, Mapped, is_fenced, is_loaded},
    payload::plainly_named,
    plain::{Plain, with_plain},
    stages,
    verdict::{Action, pass},
    vlan,
};

#[xdp(frags)]
#[inline(always)]
fn turnout(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    receive(frame).unwrap_or_else(|| stages::leave_common_path(frame))
}

#[inline(always)]
fn receive(frame: Frame) -> Option<Action> {
    let image = &Mapped::open()?;
    let directory = image.directory()?;
    if usually(directory.links.has_tags == 0).is_none() && !vlan::enter(frame) {
        return Some(pass(frame));
    }
    with_plain!(balance(frame, image, directory))
}

#[inline(always)]
fn balance<P: Plain>(
    packet: P,
    frame: Frame,
    image: &Mapped,
    directory: &Directory,
) -> Option<Action> {
    let lane = directory.lane(image, &packet.destination(), P::FAMILY, packet.listen_key());
    let Some(lane) = lane.filter(|lane| lane.is_simple()) else {
        cold_path();
        return balance_intricate::<P>(frame, lane);
    };
    let length = packet.whole_length(lane.header_length)?;
    let hash = flow_hash(directory, &packet);
    let number = lane.owner(image, scale(hash, lane.size))?;
    forward::<P, true>(frame, image, lane, number, length, hash)
}

/// The same with port ranges, the flow table, the lease and every kind of tunnel. It starts from
/// nothing, so that the simple path need keep nothing for it.
#[inline(always)]
fn balance_intricate<P: Plain>(frame: Frame, lane: Option<&Lane>) -> Option<Action> {
    let (image, packet) = (&Mapped::open()?, P::of(frame)?);
    let directory = image.directory()?;
    let lane = match lane {
        Some(lane) => lane,
        None => {
            cold_path();
            directory.range_lane(image, &packet.destination(), P::FAMILY, packet.listen_key())?
        }
    };
    usually(!lane.translates() && !is_fenced(lane))?;
    if lane.reads_payload() {
        cold_path();
        return balance_by_payload::<P>(frame, lane);
    }
    let length = packet.whole_length(lane.header_length)?;
    let hash = flow_hash(directory, &packet);
    let by_client = lane.has(Lane::BY_CLIENT).then(|| lane.hash(directory, packet.client()));
    let number = follow(image, lane, by_client.unwrap_or(hash), &packet, &FlowTable)?;
    forward::<P, false>(frame, image, lane, number, length, hash)
}

/// The same where a key or a QUIC connection ID may name the backend.
#[inline(always)]
fn balance_by_payload<P: Plain>(frame: Frame, lane: &Lane) -> Option<Action> {
    is_loaded(Features::PAYLOADS).then_some(())?;
    let (image, packet) = (&Mapped::open()?, P::of(frame)?);
    packet.whole_length(lane.header_length)?;
    let named = plainly_named(frame, packet, image, image.directory()?, lane)?;

    let (directory, packet) = (image.directory()?, P::of(frame)?);
    let number = match named {
        Number::NONE => {
            follow(image, lane, lane.hash(directory, packet.client()), &packet, &FlowTable)?
        }
        named => named,
    };
    forward::<P, false>(frame, image, lane, number, packet.length(), flow_hash(directory, &packet))
}

//! The common packet of a lane that is not [simple](Lane::is_simple). It takes the same steps, and
//! starts from nothing, so that the simple path need keep nothing for it.

use core::hint::cold_path;

use lb_common::{
    choose::{flow_hash, follow},
    features::Features,
    hints::usually,
    image::{Image, Lane, Number},
};

use crate::{
    forward::forward,
    frame::Frame,
    maps::{FlowTable, Mapped, is_fenced, is_loaded},
    payload::plainly_named,
    plain::Plain,
    verdict::Action,
};

/// With port ranges, the flow table, the lease and every kind of tunnel.
#[inline(always)]
pub fn balance<P: Plain>(frame: Frame, lane: Option<&Lane>) -> Option<Action> {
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

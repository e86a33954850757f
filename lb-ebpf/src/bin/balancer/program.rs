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
    choose::flow_hash,
    hash::scale,
    hints::usually,
    image::{Directory, Image},
};

use crate::{
    forward::forward,
    frame::Frame,
    intricate,
    maps::Mapped,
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
        return intricate::balance::<P>(frame, lane);
    };
    let length = packet.whole_length(lane.header_length)?;
    let hash = flow_hash(directory, &packet);
    let number = lane.owner(image, scale(hash, lane.size))?;
    forward::<P, true>(frame, image, lane, number, length, hash)
}

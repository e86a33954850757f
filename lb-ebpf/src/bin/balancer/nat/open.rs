//! Opening a flow. It is a program of its own, as it needs the whole stack.

use core::hint::black_box;

use lb_common::{
    counters::DropReason,
    image::{Directory, Lane},
    nat::{Offer, Search},
};

use super::{Scratch, lane_of, options, request};
use crate::{
    frame::{Frame, checked_once},
    maps::{self, Flat, Mapped, Paged, Stage},
    verdict::{Action, PASS, drop},
};

/// How often a SYN may be sent again by the balancer.
const TRIES: u8 = 3;

/// What a draw, which can be given no pointers, needs to see the same version of the image.
pub struct Opening {
    root: u64,
    lane: Lane,
    search: Search,
}

/// Gives the packet in the scratch a flow, and starts over with it.
#[inline(always)]
pub fn open<M: Mapped>(frame: Frame) -> Action {
    let (Some(image), Some(scratch)) = (M::open(), maps::scratch()) else { return PASS };
    let Scratch { packet, out, opening, tries_left, .. } = scratch;
    let tries_left = tries_left.take().unwrap_or(TRIES);
    let Some(root) = image.root() else { return PASS };
    let Some(directory) = image.at::<Directory>(root) else { return PASS };
    let lane = lane_of(&image, directory, &packet.flow, packet.protocol);
    let Some(lane @ Lane { translates: 1.., .. }) = lane else { return PASS };

    (opening.root, opening.lane) = (root, *lane);
    let offer =
        if packet.tcp.is_syn() { options::read_offer(frame, packet) } else { Offer::default() };
    out.offer = offer.with_tries(tries_left);
    if let Err(reason) = request(&image, directory, lane, packet).begin(&mut opening.search) {
        return drop(frame, lane.counters, reason);
    }
    let draw = if M::IS_FLAT { draw_flat } else { draw_paged };
    (0..black_box(Search::DRAWS)).find(|number| draw(frame, *number) != 0);

    // Anew, since the draws have written to it.
    let Some(Scratch { packet, out, opening, .. }) = maps::scratch() else { return PASS };
    if let Err(reason) = request(&image, directory, lane, packet).finish(&opening.search, out) {
        return drop(frame, lane.counters, reason);
    }
    maps::jump(frame, Stage::Translate);
    // The kernel ends a packet's jumps at 33, should its flow give way again and again.
    drop(frame, lane.counters, DropReason::TableFull)
}

checked_once! {
    fn draw_flat(_frame, number) {
        draw::<Flat>(number).unwrap_or(true).into()
    }
}

checked_once! {
    fn draw_paged(_frame, number) {
        draw::<Paged>(number).unwrap_or(true).into()
    }
}

#[inline(always)]
fn draw<M: Mapped>(number: u32) -> Option<bool> {
    let (image, Scratch { packet, out, opening, .. }) = (M::open()?, maps::scratch()?);
    let request = request(&image, image.at(opening.root)?, &opening.lane, packet);
    Some(request.draw(number, &mut opening.search, out))
}

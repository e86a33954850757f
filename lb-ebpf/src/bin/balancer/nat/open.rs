//! Opening a flow. It is a program of its own, as it needs the whole stack.

use core::hint::black_box;

use lb_common::{
    counters::DropReason,
    image::{Directory, Image, Lane, Number, Route},
    nat::{Offer, Search},
    stage::Stage,
};

use super::{options, request};
use crate::{
    answer,
    frame::{Frame, checked_once},
    maps::{self, Mapped},
    rare::lane_of,
    scratch::Scratch,
    verdict::{Action, answered, drop},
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
pub fn open(frame: Frame) -> Option<Action> {
    let (image, Scratch { packet, wish, out, nat, .. }) = (Mapped::open()?, maps::scratch()?);
    let (tries_left, root) = (nat.tries_left.take().unwrap_or(TRIES), image.root()?);
    let directory = image.at::<Directory>(root)?;
    let lane =
        lane_of(&image, directory, &packet.flow, packet.protocol).filter(|l| l.translates())?;

    (nat.opening.root, nat.opening.lane) = (root, *lane);
    let offer =
        if packet.tcp.is_syn() { options::read_offer(frame, packet) } else { Offer::default() };
    out.offer = offer.with_tries(tries_left);
    if let Err(reason) =
        request(&image, directory, lane, packet, *wish).begin(&mut nat.opening.search)
    {
        let dropped = drop(frame, lane.counters, reason);
        let rejects = reason == DropReason::NoBackend
            && lane.backend(&image, Number::NONE).is_some_and(|it| it.route == Route::REJECT);
        let refusal = if rejects { answer::refusal(frame, packet) } else { None };
        return Some(answered(frame, refusal, dropped));
    }
    (0..black_box(Search::DRAWS)).find(|number| draw(frame, *number) != 0);

    // Anew, since the draws have written to it.
    let Scratch { packet, wish, out, nat, .. } = maps::scratch()?;
    if let Err(reason) =
        request(&image, directory, lane, packet, *wish).finish(&nat.opening.search, out)
    {
        return Some(drop(frame, lane.counters, reason));
    }
    maps::jump(frame, Stage::Translate);
    // The kernel ends a packet's jumps at 33, should it lose its record again and again.
    Some(drop(frame, lane.counters, DropReason::TableFull))
}

checked_once! {
    fn draw(_frame, number) {
        let draw = || {
            let (image, Scratch { packet, wish, out, nat, .. }) = (Mapped::open()?, maps::scratch()?);
            let Opening { root, lane, search } = &mut nat.opening;
            Some(request(&image, image.at(*root)?, lane, packet, *wish).draw(number, search, out))
        };
        draw().unwrap_or(true).into()
    }
}

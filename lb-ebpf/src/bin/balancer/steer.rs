//! A packet that has to write to the flow table, or that its slot does not place: it goes by a
//! scheduler, or by `sticky`.

use lb_common::{
    choose::{self, flow_hash},
    flow::{Flow, Segment},
    hints::usually,
    image::{Directory, Image, Lane, Number},
};

use crate::{
    forward::forward,
    frame::Frame,
    maps::{self, FlowTable, Mapped},
    plain::{Plain, with_plain},
    rare::pass_if_foreign,
    read,
    schedule::{pick, pick_alone, settle},
    stages,
    verdict::Action,
};

/// `None` leaves the packet unchanged.
#[inline(always)]
pub fn plain(frame: Frame) -> Option<Action> {
    with_plain!(balance(frame))
}

#[inline(always)]
fn balance<P: Plain>(packet: P, frame: Frame) -> Option<Action> {
    let image = &Mapped::open()?;
    let directory = image.directory()?;
    let Some(lane) = packet.lane(image, directory) else {
        return pass_if_foreign(packet, frame, image, directory);
    };
    usually(!lane.has(Lane::TRANSLATES | Lane::READS_IDS | Lane::READS_KEY))?;
    usually(!maps::is_fenced(lane))?;
    let length = packet.whole_length(lane.header_length)?;
    let number = match lane.has(Lane::SPLITS) {
        true => pick_alone(image, lane)?,
        false => {
            by_flow(frame, image, directory, lane, (&packet.flow(), packet.segment(lane.protocol)))
        }
    };
    let hash = flow_hash(directory, &P::of(frame)?);
    forward::<P, false>(frame, image, lane, number, length, hash).or_else(|| {
        lane.has(Lane::SPLITS).then_some(())?;
        read::arrival(frame);
        // It must not take a second turn.
        maps::scratch()?.wish = number;
        Some(stages::go_to_rare(frame))
    })
}

#[inline(always)]
pub fn by_flow(
    frame: Frame,
    image: &Mapped,
    directory: &Directory,
    lane: &Lane,
    (flow, segment): (&Flow, Segment),
) -> Number {
    let hash = lane.hash(directory, (flow.client, flow.family, flow.ports));
    let pick = |current| pick(frame, lane, flow, current);
    let (number, effect) = choose::steer(image, lane, hash, (flow, segment), &FlowTable, pick);
    settle(frame, lane, flow, effect);
    number
}

//! Whatever is neither the common packet nor NAT's: fragments, options, jumbo frames, packets
//! that do not fit, ICMP, ARP, and all that is not for the balancer.

mod claim;
mod errors;
mod serve;
mod unmatched;

use lb_common::{
    counters::{CounterId, DropReason},
    flow::Flow,
    image::{Directory, Image, Lane},
};
pub use unmatched::pass_if_foreign;

use crate::{
    frame::Frame,
    maps::{self, Mapped},
    scratch::{Reading, Scratch},
    verdict::{Action, answer, drop, pass},
};

#[inline(always)]
pub fn handle(frame: Frame) -> Action {
    let (Some(image), Some(scratch)) = (Mapped::open(), maps::scratch()) else {
        return pass(frame);
    };
    let Some(directory) = image.directory() else { return pass(frame) };
    let image = &image;
    if claim::answer(frame, image, directory, scratch).is_some() {
        return answer(frame);
    }
    let Scratch { reading, ref packet, .. } = *scratch;
    let delivery = match reading {
        Reading::NotIp => return pass(frame),
        Reading::Whole | Reading::Short if packet.has_ports() => {
            match lane_of(image, directory, &packet.flow, packet.protocol) {
                // NAT takes every packet of its lanes that is whole.
                Some(lane) if reading == Reading::Short || lane.translates() => {
                    return drop(frame, CounterId::HOST, DropReason::Truncated);
                }
                Some(lane) if maps::is_fenced(lane) => {
                    return drop(frame, lane.counters, DropReason::Fenced);
                }
                Some(lane) => {
                    serve::choose(frame, image, directory, lane, scratch).map(|b| (lane, b))
                }
                None => None,
            }
        }
        Reading::Error => errors::follow(frame, image, directory, scratch),
        _ => None,
    };
    match delivery {
        Some((lane, backend)) => serve::deliver(frame, directory, lane.counters, backend, scratch),
        None => unmatched::handle(frame, image, directory, scratch),
    }
}

#[inline(never)]
pub fn lane_of<'a>(
    image: &'a impl Image,
    directory: &Directory,
    flow: &Flow,
    protocol: u8,
) -> Option<&'a Lane> {
    directory.lane_of(image, flow, protocol)
}

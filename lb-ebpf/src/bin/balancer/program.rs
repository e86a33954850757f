//! The entry points, and the path of the common packet:
//!
//! ```text
//! parse -> find service -> hash to slot -> choose backend -> rewrite -> transmit
//! ```
//!
//! Any other leaves it at the step that fails, unchanged. It is then read in full and goes on to
//! NAT's program, if there is one, and from there to the program for rare packets.

use core::hint::cold_path;

use aya_ebpf::{
    macros::{socket_filter, xdp},
    programs::{SkBuffContext, XdpContext},
};
use lb_common::{
    choose::{choose, flow_hash},
    image::{Backend, Directory, Lane, Number},
};

use crate::{
    forward::{rewrite, send},
    frame::Frame,
    maps::{self, Flat, FlowTable, Mapped, Paged, Stage, count},
    nat, payload,
    plain::{Ipv4, Ipv6, Plain},
    rare, read,
    verdict::{Action, pass},
    vlan,
};

/// The balancer and its three further stages, for one way of reading the image.
macro_rules! entry_points {
    ($image:ty: $balancer:ident, $rare:ident, $translate:ident, $open:ident) => {
        #[xdp(frags)]
        fn $balancer(context: XdpContext) -> u32 {
            receive::<$image>(Frame::new(&context))
        }

        #[xdp(frags)]
        fn $rare(context: XdpContext) -> u32 {
            rare::handle::<$image>(Frame::new(&context))
        }

        #[xdp(frags)]
        fn $translate(context: XdpContext) -> u32 {
            let frame = Frame::new(&context);
            nat::translate::<$image>(frame).unwrap_or_else(|| go_to_rare(frame))
        }

        #[xdp(frags)]
        fn $open(context: XdpContext) -> u32 {
            let frame = Frame::new(&context);
            nat::open::<$image>(frame).unwrap_or_else(|| go_to_rare(frame))
        }
    };
}

entry_points!(Flat: turnout, turnout_rare, turnout_nat, turnout_open);
entry_points!(Paged: turnout_paged, turnout_paged_rare, turnout_paged_nat, turnout_paged_open);

/// Run by the controller, which has no other way to read the tick count.
#[socket_filter]
fn read_clock(_: SkBuffContext) -> i64 {
    maps::publish_clock();
    0
}

#[inline(always)]
fn receive<M: Mapped>(frame: Frame) -> Action {
    if let Some(image) = M::open()
        && let Some(directory) = image.directory()
    {
        if directory.links.has_tags != 0 && !vlan::enter::<M>(frame) {
            return pass(frame);
        }
        let forwarded = match frame.ether_type() {
            Some(Ipv4::ETHER_TYPE) => balance::<Ipv4, M>(frame, &image, directory),
            Some(Ipv6::ETHER_TYPE) => balance::<Ipv6, M>(frame, &image, directory),
            _ => None,
        };
        if let Some(action) = forwarded {
            return action;
        }
    }
    cold_path();
    if read::arrival::<M>(frame) {
        maps::jump(frame, Stage::Translate);
    }
    go_to_rare(frame)
}

#[inline(always)]
fn balance<P: Plain, M: Mapped>(frame: Frame, image: &M, directory: &Directory) -> Option<Action> {
    let packet = P::of(frame)?;
    match directory.lane(image, &packet.destination(), P::FAMILY, packet.listen_key()) {
        Some(lane) if lane.is_common() => {
            let length = packet.whole_length(lane)?;
            let hash = flow_hash(directory, &packet);
            let number = choose(image, lane, hash, &packet, &FlowTable)?;
            forward::<P>(frame, lane.backend(image, number)?, length, hash)
        }
        Some(lane) if lane.translates() => None,
        _ => balance_less_common::<P, M>(frame),
    }
}

/// Port ranges, and lanes that need a lease or go by the client or the payload. It starts from
/// nothing, so that the common path need keep nothing for it.
#[inline(always)]
fn balance_less_common<P: Plain, M: Mapped>(frame: Frame) -> Option<Action> {
    cold_path();
    let (image, packet) = (&M::open()?, P::of(frame)?);
    let directory = image.directory()?;
    let lane = directory.any_lane(image, &packet.destination(), P::FAMILY, packet.listen_key())?;
    let length =
        packet.whole_length(lane).filter(|_| !lane.translates() && !maps::is_fenced(lane))?;
    let mut number = Number::NONE;
    if lane.has(Lane::READS_IDS | Lane::SPLITS) {
        let named = payload::named(frame, packet.udp_payload()?, image, lane);
        if named.is_odd() || (named.backend == Number::NONE && lane.has(Lane::SPLITS)) {
            return None;
        }
        number = named.backend;
    }
    if number == Number::NONE {
        number = choose(image, lane, lane.hash(directory, packet.client()), &packet, &FlowTable)?;
    }
    forward::<P>(frame, lane.backend(image, number)?, length, flow_hash(directory, &packet))
}

#[inline(always)]
fn forward<P: Plain>(frame: Frame, backend: &Backend, length: u32, hash: u64) -> Option<Action> {
    // No backend, and one that cannot be reached, has an MTU of 0.
    (length <= backend.mtu.into()).then_some(())?;
    rewrite(frame, backend, P::FAMILY, length, hash)?;
    count(backend.counter, 1, length);
    Some(send(frame, &backend.exit, backend.tag))
}

#[inline(always)]
fn go_to_rare(frame: Frame) -> Action {
    maps::jump(frame, Stage::Rare);
    pass(frame)
}

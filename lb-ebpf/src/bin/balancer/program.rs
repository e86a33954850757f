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
    choose::{choose, slot_hash},
    image::{Directory, Lane, Number},
    quic,
};

use crate::{
    forward::{rewrite, send},
    frame::Frame,
    maps::{self, Flat, FlowTable, Mapped, Paged, Stage, count},
    nat,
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
            Some(Ipv4::ETHER_TYPE) => balance::<Ipv4>(frame, &image, directory),
            Some(Ipv6::ETHER_TYPE) => balance::<Ipv6>(frame, &image, directory),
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
fn balance<P: Plain>(frame: Frame, image: &impl Mapped, directory: &Directory) -> Option<Action> {
    let packet = P::of(frame)?;
    match directory.lane(image, &packet.destination(), P::FAMILY, packet.listen_key()) {
        Some(lane) if lane.traits == 0 => {
            serve(frame, image, directory, lane, packet, Number::NONE)
        }
        Some(lane) if lane.translates() => None,
        _ => balance_less_common::<P>(frame, image, directory),
    }
}

/// Port ranges and QUIC. Its own copy of `serve` spares the common one from merging with it.
#[inline(always)]
fn balance_less_common<P: Plain>(
    frame: Frame,
    image: &impl Mapped,
    directory: &Directory,
) -> Option<Action> {
    cold_path();
    let packet = P::of(frame)?;
    let lane = directory.any_lane(image, &packet.destination(), P::FAMILY, packet.listen_key())?;
    let named = match lane.traits {
        0 => Number::NONE,
        Lane::READS_IDS => {
            let ((at, length), image) = (packet.udp_payload()?, *image);
            quic::named(frame, at, length, &image, lane)
        }
        _ => return None,
    };
    serve(frame, image, directory, lane, packet, named)
}

/// `named` is the backend that the packet itself asks for, if any.
#[inline(always)]
fn serve<P: Plain>(
    frame: Frame,
    image: &impl Mapped,
    directory: &Directory,
    lane: &Lane,
    packet: P,
    named: Number,
) -> Option<Action> {
    let length = packet.whole_length(lane)?;
    let hash = slot_hash(directory, &packet);
    let number = match named {
        Number::NONE => choose(image, lane, hash, &packet, &FlowTable)?,
        named => named,
    };
    // A backend that cannot be reached has an MTU of 0.
    let backend = lane.backend(image, number).filter(|backend| length <= backend.mtu.into())?;
    rewrite(frame, backend, P::FAMILY, length, hash)?;
    count(backend.counter, 1, length);
    Some(send(frame, &backend.exit, backend.tag))
}

#[inline(always)]
fn go_to_rare(frame: Frame) -> Action {
    maps::jump(frame, Stage::Rare);
    pass(frame)
}

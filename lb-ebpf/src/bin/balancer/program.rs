//! The entry points, and the path of a packet:
//!
//! ```text
//! parse -> find service -> hash to slot -> choose backend -> rewrite -> transmit
//! ```

use core::hint::cold_path;

use aya_ebpf::{
    macros::{socket_filter, xdp},
    programs::{SkBuffContext, XdpContext},
};
use lb_common::{
    choose::{choose, slot_hash},
    counters::{CounterId, DropReason},
    image::{Directory, Lane},
};

use crate::{
    forward::forward,
    frame::Frame,
    maps::{self, Flat, FlowTable, Mapped, Paged, Stage},
    nat,
    parse::{Ip, Ipv4, Ipv6, Transport, ether_type},
    quoted::{self, Quoted},
    unmatched::unmatched,
    verdict::{Action, PASS, drop},
};

/// The balancer and NAT's two stages, for one way of reading the image.
macro_rules! entry_points {
    ($image:ty: $balancer:ident, $translate:ident, $open:ident) => {
        #[xdp]
        fn $balancer(context: XdpContext) -> u32 {
            receive::<$image>(Frame::new(&context))
        }

        #[xdp]
        fn $translate(context: XdpContext) -> u32 {
            translate::<$image>(Frame::new(&context))
        }

        #[xdp]
        fn $open(context: XdpContext) -> u32 {
            nat::open::<$image>(Frame::new(&context))
        }
    };
}

entry_points!(Flat: turnout, turnout_nat, turnout_open);
entry_points!(Paged: turnout_paged, turnout_paged_nat, turnout_paged_open);

/// Run by the controller, which has no other way to read the tick count.
#[socket_filter]
fn read_clock(_: SkBuffContext) -> i64 {
    maps::publish_clock();
    0
}

#[inline(always)]
fn receive<M: Mapped>(frame: Frame) -> Action {
    let Some(ethernet) = frame.head() else { return PASS };
    match ether_type(ethernet) {
        Ipv4::ETHER_TYPE => balance::<Ipv4, M>(frame),
        Ipv6::ETHER_TYPE => balance::<Ipv6, M>(frame),
        _ => PASS,
    }
}

#[inline(always)]
fn balance<I: Ip, M: Mapped>(frame: Frame) -> Action {
    if let Some(image) = M::open()
        && let Some(directory) = image.directory()
        && let Some(packet) = I::plain(frame)
        && let Some(lane) = packet.find_lane(&image, directory)
        && lane.translates == 0
    {
        return serve(frame, &image, directory, lane, packet);
    }
    balance_uncommon::<I, M>(frame)
}

#[inline(always)]
fn serve<I: Ip>(
    frame: Frame,
    image: &impl Mapped,
    directory: &Directory,
    lane: &Lane,
    packet: Transport<I>,
) -> Action {
    let Some(length) = packet.whole_length(lane) else {
        return drop(frame, CounterId::HOST, DropReason::Truncated);
    };
    let hash = slot_hash(directory, &packet);
    let Some(backend) = choose(image, lane, hash, &packet, &FlowTable) else {
        return drop(frame, lane.counters, DropReason::NoBackend);
    };
    forward::<I>(frame, lane, backend, length, hash)
}

/// IPv4 options, port ranges and ICMP errors. Its own copy of `serve` spares the common one from merging
/// with it.
#[inline(always)]
fn balance_uncommon<I: Ip, M: Mapped>(frame: Frame) -> Action {
    cold_path();
    if let Some(image) = M::open()
        && let Some(directory) = image.directory()
        && let Some(Ok(packet)) = I::of(frame).map(I::transport)
        && let Some(lane) = packet.find_any_lane(&image, directory)
        && lane.translates == 0
    {
        return serve(frame, &image, directory, lane, packet);
    }
    if let Some(image) = M::open()
        && let Some(Quoted { lane, backend, length }) = quoted::find::<I>(frame, &image)
    {
        return forward::<I>(frame, lane, backend, length, 0);
    }
    maps::jump(frame, Stage::Translate);
    unmatched::<M>(frame)
}

#[inline(always)]
fn translate<M: Mapped>(frame: Frame) -> Action {
    match nat::translate::<M>(frame) {
        PASS => unmatched::<M>(frame),
        action => action,
    }
}

//! The entry points, and the path of a packet:
//!
//! ```text
//! parse -> find service -> hash to slot -> choose backend -> rewrite -> transmit
//! ```

use core::hint::cold_path;

use aya_ebpf::{
    bindings::xdp_action::XDP_PASS,
    macros::{socket_filter, xdp},
    programs::{SkBuffContext, XdpContext},
};
use lb_common::{
    choose::{choose, slot_hash},
    counters::DropReason,
    image::{Directory, Image, Lane},
};

use crate::{
    forward::forward,
    frame::Frame,
    maps::{self, Flat, FlowTable, Mapped, Paged},
    parse::{Ethernet, Ip, Ipv4, Ipv6, Transport},
    verdict::Verdict,
};

#[xdp]
fn turnout(context: XdpContext) -> u32 {
    receive::<Flat>(Frame(&context))
}

#[xdp]
fn turnout_paged(context: XdpContext) -> u32 {
    receive::<Paged>(Frame(&context))
}

/// Run by the controller, which has no other way to read the tick count.
#[socket_filter]
fn read_clock(_: SkBuffContext) -> i64 {
    maps::publish_clock();
    0
}

#[inline(always)]
fn receive<M: Mapped>(frame: Frame) -> u32 {
    let Some(image) = M::open() else { return XDP_PASS };
    let Some(ethernet): Option<Ethernet> = frame.head() else { return XDP_PASS };
    match ethernet.get::<12, u16>() {
        Ipv4::ETHER_TYPE => balance::<Ipv4>(frame, ethernet, &image).carry_out::<Ipv4>(frame),
        Ipv6::ETHER_TYPE => balance::<Ipv6>(frame, ethernet, &image).carry_out::<Ipv6>(frame),
        _ => XDP_PASS,
    }
}

#[inline(always)]
fn balance<I: Ip>(frame: Frame, ethernet: Ethernet, image: &impl Image) -> Verdict {
    let Some(ip) = I::after(ethernet) else { return Verdict::Pass };
    let Some(directory) = image.root().and_then(|root| image.at(root)) else {
        return Verdict::Pass;
    };
    let (packet, lane) = match find_service(image, directory, ip) {
        Ok(found) => found,
        Err(verdict) => return verdict,
    };
    let hash = slot_hash(directory, &packet);
    let Some(length) = packet.whole_length(lane) else {
        return Verdict::drop(DropReason::Truncated);
    };
    let Some(backend) = choose(image, lane, hash, &packet, &FlowTable) else {
        return Verdict::drop_in(lane, DropReason::NoBackend);
    };
    forward::<I>(frame, lane, backend, length, hash)
}

/// The packet's lane, or else what becomes of a packet that has none.
#[inline(always)]
fn find_service<'a, I: Ip>(
    image: &'a impl Image,
    directory: &Directory,
    ip: I,
) -> Result<(Transport<I>, &'a Lane), Verdict> {
    let packet = ip.transport();
    if let Ok(packet) = packet
        && let Some(lane) = directory.lane(image, &ip.destination(), I::FAMILY, packet.listen_key())
    {
        return Ok((packet, lane));
    }
    cold_path();

    let address = directory.address(image, &ip.destination(), I::FAMILY).ok_or(Verdict::Pass)?;
    let reason = match packet {
        Ok(packet) => match address.lane(image, packet.listen_key()) {
            Some(lane) => return Ok((packet, lane)),
            None => DropReason::NoService,
        },
        Err(reason) => reason,
    };
    // The kernel would route a packet for an address that it does not hold back to the router.
    Err(if address.host_holds == 0 { Verdict::drop(reason) } else { Verdict::Pass })
}

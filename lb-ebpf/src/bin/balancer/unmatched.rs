//! An IP packet that no service has taken.

use lb_common::counters::{CounterId, DropReason};

use crate::{
    frame::Frame,
    maps::Mapped,
    parse::{Ip, Ipv4, Ipv6, ether_type},
    verdict::{Action, PASS, drop},
};

#[inline(never)]
pub fn unmatched<M: Mapped>(frame: Frame) -> Action {
    let reason = match frame.head().map(ether_type) {
        Some(Ipv4::ETHER_TYPE) => reason_to_drop::<Ipv4, M>(frame),
        _ => reason_to_drop::<Ipv6, M>(frame),
    };
    reason.map_or(PASS, |reason| drop(frame, CounterId::HOST, reason))
}

#[inline(always)]
fn reason_to_drop<I: Ip, M: Mapped>(frame: Frame) -> Option<DropReason> {
    let (image, ip) = (M::open()?, I::of(frame)?);
    let directory = image.directory()?;
    let address = directory.address(&image, &ip.destination(), I::FAMILY)?;
    let reason = match ip.transport() {
        // NAT takes every packet of its lanes that is whole.
        Ok(packet) if packet.find_any_lane(&image, directory).is_some() => {
            return Some(DropReason::Truncated);
        }
        Ok(_) => DropReason::NoService,
        Err(reason) => reason,
    };
    // The kernel would route a packet for an address that it does not hold back to the router.
    (address.host_holds == 0).then_some(reason)
}

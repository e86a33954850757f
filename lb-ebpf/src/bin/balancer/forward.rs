//! Rewrites a packet for its backend.

use core::hint::cold_path;

use lb_common::{
    checksum,
    counters::{CounterId, DropReason},
    flow::Family,
    image::{Backend, Exit, Lane, Route},
};

use crate::{
    answer,
    frame::{Bytes, ETHERNET, Frame},
    maps::count,
    parse::{Ip, Ipv4, Ipv6},
    verdict::{Action, SEND_BACK, answered, drop},
};

/// `length` is the client's IP packet's, and `hash` varies the tunnel's source with the flow.
#[inline(always)]
pub fn forward<I: Ip>(
    frame: Frame,
    lane: &Lane,
    backend: &Backend,
    length: u32,
    hash: u64,
) -> Action {
    // A backend that cannot be reached has an MTU of 0, so one test covers all three faults.
    if length > backend.mtu.into() {
        cold_path();
        return refuse(frame, lane.counters, backend, I::FAMILY);
    }
    let (counters, spread) = (lane.counters, (hash >> 24) as u16 & backend.spread);
    let rewritten = if backend.route == Route::IN_IPV4 {
        wrap_in_ipv4::<I>(frame, backend, length as u16, spread)
    } else if backend.route == Route::IN_IPV6 {
        wrap_in_ipv6::<I>(frame, backend, length as u16, spread)
    } else {
        set_macs(frame, &backend.exit)
    };
    if rewritten.is_none() {
        return drop(frame, counters, DropReason::NoHeadroom);
    }
    count(backend.counter, length);
    send(frame, &backend.exit)
}

#[inline(always)]
pub fn send(frame: Frame, exit: &Exit) -> Action {
    if exit.egress == 0 || exit.egress == frame.ingress() {
        SEND_BACK
    } else {
        frame.redirect(exit.egress)
    }
}

#[inline(never)]
fn refuse(frame: Frame, counters: CounterId, backend: &Backend, family: Family) -> Action {
    match backend.route {
        Route::NO_BACKEND => drop(frame, counters, DropReason::NoBackend),
        Route::NO_NEXT_HOP => drop(frame, counters, DropReason::NoNextHop),
        _ => {
            let dropped = drop(frame, counters, DropReason::TooBig);
            answered(answer::too_big(frame, family, backend.mtu.into()), dropped)
        }
    }
}

#[inline(always)]
pub fn set_macs(frame: Frame, exit: &Exit) -> Option<()> {
    frame.head().map(|macs| write_macs(macs, exit))
}

#[inline(always)]
fn write_macs(macs: Bytes<12>, exit: &Exit) {
    macs.set::<0, _>(exit.macs_head);
    macs.set::<8, _>(exit.macs_tail);
}

/// RFC 2003 and RFC 4213.
#[inline(always)]
fn wrap_in_ipv4<I: Ip>(frame: Frame, backend: &Backend, length: u16, spread: u16) -> Option<()> {
    frame.grow_head(20)?;
    let out = frame.head::<{ ETHERNET + 20 }>()?;
    let total = length.wrapping_add(20).to_be();
    let [flags, offset] = Backend::IPV4_FLAGS;
    let fixed = u64::from_le_bytes([0, 0, 0, 0, flags, offset, Backend::HOP_LIMIT, I::TUNNELLED]);
    let start = u16::from_le_bytes(Backend::IPV4_START);

    write_macs(out.part::<0, 12>(), &backend.exit);
    out.set::<12, _>(u32::from(Ipv4::ETHER_TYPE) | u32::from(start) << 16);
    out.set::<16, _>(fixed | u64::from(total));
    let protocol = u16::from_le_bytes([0, I::TUNNELLED]);
    out.set::<24, _>(checksum::finish([backend.header_sum, protocol, total, spread]));
    out.set::<26, _>(backend.addresses[0] | u64::from(spread) << 16);
    Some(())
}

/// RFC 2473.
#[inline(always)]
fn wrap_in_ipv6<I: Ip>(frame: Frame, backend: &Backend, length: u16, spread: u16) -> Option<()> {
    frame.grow_head(40)?;
    let out = frame.head::<{ ETHERNET + 40 }>()?;
    let fixed = u32::from_le_bytes([0, 0, I::TUNNELLED, Backend::HOP_LIMIT]);

    write_macs(out.part::<0, 12>(), &backend.exit);
    out.set::<12, _>(Ipv6::ETHER_TYPE);
    out.set::<14, _>(u32::from_le_bytes([0x60, 0, 0, 0]));
    out.set::<18, _>(fixed | u32::from(length.to_be()));
    out.set::<22, _>(backend.addresses[0]);
    out.set::<30, _>(backend.addresses[1] | u64::from(spread) << 48);
    out.set::<38, _>(backend.addresses[2]);
    out.set::<46, _>(backend.addresses[3]);
    Some(())
}

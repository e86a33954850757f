//! Plays every client and backend on the far end of a link, on IPv4. A segment comes back as
//! its own answer. Once none is left to give, or if it is tunnelled or a datagram, it comes back as
//! the script's next. TCP checksums are left wrong.
#![allow(unsafe_code, reason = "a map value that only this CPU writes")]

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
    macros::xdp,
    programs::XdpContext,
};
use lb_common::flow::{
    Family, TCP, UDP,
    flags::{ACK, FIN, RST, SYN},
};

use crate::{
    frame::{Bytes, Frame},
    program::{SCRIPT, write_packet},
    script::ANSWERS_LEFT,
};

const IPV4: u16 = Family::V4.ether_type();
const IPIP: u8 = Family::V4.tunnelled();

#[xdp(frags)]
fn peer(context: XdpContext) -> u32 {
    answer(Frame::new(&context)).unwrap_or(XDP_PASS)
}

#[inline(always)]
fn answer(frame: Frame) -> Option<u32> {
    let bytes = frame.head::<54>()?;
    match (bytes.get::<12, u16>(), bytes.get::<23, u8>()) {
        (IPV4, TCP) => {}
        (IPV4, UDP) => return begin_next(frame),
        (IPV4, IPIP) => return count_delivery().and_then(|()| begin_next(frame)),
        _ => return None,
    }
    let flags = bytes.get::<47, u8>();
    if flags & RST != 0 {
        return begin_next(frame);
    }
    count_delivery()?;
    let Some(left) = bytes.get::<ANSWERS_LEFT, u8>().checked_sub(1) else {
        return begin_next(frame);
    };
    bytes.set::<ANSWERS_LEFT, _>(left);
    // The last three of a whole connection are a FIN each way and an ACK.
    bytes.set::<47, _>(match (flags, left) {
        (SYN, _) => SYN | ACK,
        (_, 1 | 2) => FIN | ACK,
        _ => ACK,
    });

    let next = u32::from_be(bytes.get::<38, _>()).wrapping_add(u32::from(flags & (SYN | FIN) != 0));
    bytes.set::<38, u32>(bytes.get::<42, _>());
    bytes.set::<42, _>(next.to_be());
    swap::<4, u32>(bytes.part::<0, 4>(), bytes.part::<6, 4>());
    swap::<2, u16>(bytes.part::<4, 2>(), bytes.part::<10, 2>());
    swap::<4, u32>(bytes.part::<26, 4>(), bytes.part::<30, 4>());
    swap::<2, u16>(bytes.part::<34, 2>(), bytes.part::<36, 2>());
    Some(XDP_TX)
}

#[inline(always)]
fn begin_next(frame: Frame) -> Option<u32> {
    let script = SCRIPT.get(0)?;
    if script.position < script.end { write_packet(frame).map(|()| XDP_TX) } else { Some(XDP_DROP) }
}

#[inline(always)]
fn count_delivery() -> Option<()> {
    // SAFETY: every segment is handled on the CPU that sent the first.
    unsafe { (*SCRIPT.get_ptr_mut(0)?).delivered += 1 };
    Some(())
}

#[inline(always)]
fn swap<const N: usize, T: bytemuck::Pod>(one: Bytes<N>, other: Bytes<N>) {
    let kept = one.get::<0, T>();
    one.set::<0, T>(other.get::<0, _>());
    other.set::<0, _>(kept);
}

//! Gives a packet its other addresses and ports, updating its checksums by the difference.

use core::ops::ControlFlow;

use lb_common::{
    checksum::Sum,
    flow::{Family, Flow, TCP, flags},
    nat::Translation,
    repeat::{repeat, unknown},
};

use super::{options, packet::Parsed};
use crate::{
    compose::{BODY_WORDS, Fields},
    frame::{ETHERNET, Frame, checked_once},
    maps,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Request,
    Reply,
}

#[inline(never)]
pub fn rewrite(
    frame: Frame,
    packet: &Parsed,
    out: &Translation,
    direction: Direction,
) -> Option<()> {
    match packet.protocol {
        TCP => rewrite_tcp(frame, packet, out, direction),
        _ => rewrite_udp(frame, packet, &out.flow),
    }?;
    rewrite_ip(frame, packet, &out.flow)
}

/// A transport checksum, carried from `old` to `new`.
#[inline(always)]
pub fn moved(checksum: u16, old: &Flow, new: &Flow) -> Sum {
    Sum::of_checksum(checksum).readdressed(old, new).without(old.ports.0).with(new.ports.0)
}

/// Adds to a sequence number in wire order, and keeps `sum` in step.
#[inline(always)]
pub fn shifted(number: u32, by: u32, sum: &mut Sum) -> u32 {
    let new = u32::from_be(number).wrapping_add(by).to_be();
    *sum = sum.without(number).with(new);
    new
}

#[inline(always)]
fn rewrite_tcp(
    frame: Frame,
    packet: &Parsed,
    out: &Translation,
    direction: Direction,
) -> Option<()> {
    let mut sum =
        moved(frame.at::<20>(packet.transport())?.get::<16, _>(), &packet.flow, &out.flow);
    let edits_options = match direction {
        Direction::Request => out.is_reused && packet.tcp.has(flags::SYN),
        Direction::Reply => out.shift != 0,
    };
    if edits_options && packet.options_length != 0 {
        sum = sum.with(options::edit(frame, packet, out.shift));
    }
    let tcp = frame.at::<20>(packet.transport())?;
    if out.shift != 0 {
        match direction {
            Direction::Request => tcp.set::<4, _>(shifted(tcp.get::<4, _>(), out.shift, &mut sum)),
            Direction::Reply if packet.tcp.has(flags::ACK) => {
                tcp.set::<8, _>(shifted(tcp.get::<8, _>(), out.shift.wrapping_neg(), &mut sum));
            }
            Direction::Reply => {}
        }
    }
    tcp.set::<0, _>(out.flow.ports.0);
    tcp.set::<16, _>(sum.checksum());
    Some(())
}

#[inline(always)]
fn rewrite_udp(frame: Frame, packet: &Parsed, new: &Flow) -> Option<()> {
    let udp = frame.at::<8>(packet.transport())?;
    let checksum = udp.get::<6, u16>();
    udp.set::<0, _>(new.ports.0);
    if checksum != 0 {
        udp.set::<6, _>(moved(checksum, &packet.flow, new).udp_checksum());
    } else if new.family == Family::V6 {
        // RFC 768 lets a sender leave the checksum out, but IPv6 does not (RFC 7915, 4.5).
        let length = packet.payload_length();
        let sum = sum_bytes(frame, packet.transport() as u32, length);
        let pseudo_header = Fields::new(packet.protocol, length as u16).pseudo_header(new);
        let checksum = pseudo_header.with(sum).udp_checksum();
        frame.at::<8>(packet.transport())?.set::<6, _>(checksum);
    }
    Some(())
}

checked_once! {
    /// The sum of some of the frame's bytes.
    fn sum_bytes(frame, start, length) {
        const PIECE: u32 = 4 * BODY_WORDS as u32;
        let mut sum = Sum::default().with(unknown(0));
        repeat(length.div_ceil(PIECE), |piece| {
            let Some(body) = maps::body() else { return ControlFlow::Break(()) };
            let done = piece.wrapping_mul(PIECE);
            body.clear();
            let rest = length.wrapping_sub(done).min(PIECE);
            frame.load(start.wrapping_add(done) as usize, &mut body.0, rest as usize);
            sum = sum.with(body.sum());
            ControlFlow::Continue(())
        });
        sum.partial().into()
    }
}

#[inline(always)]
fn rewrite_ip(frame: Frame, packet: &Parsed, new: &Flow) -> Option<()> {
    let hop_limit = packet.hop_limit - 1;
    match (packet.flow.family, new.family) {
        (Family::V4, Family::V4) => {
            let ip = frame.at::<20>(ETHERNET)?;
            // The TTL is the low byte of its word, as words lie here.
            let sum = Sum::of_checksum(ip.get::<10, _>()).without(1).readdressed(&packet.flow, new);
            ip.set::<8, _>(hop_limit);
            ip.set::<10, _>(sum.checksum());
            ip.part::<12, 8>().set_words([new.client.0[0], new.service.0[0]]);
        }
        (Family::V6, Family::V6) => {
            let ip = frame.at::<40>(ETHERNET)?;
            ip.set::<7, _>(hop_limit);
            ip.part::<8, 16>().set_words(new.client.0);
            ip.part::<24, 16>().set_words(new.service.0);
        }
        _ => change_family(frame, packet, new)?,
    }
    Some(())
}

/// RFC 7915, 4.1 and 5.1.
#[inline(never)]
fn change_family(frame: Frame, packet: &Parsed, new: &Flow) -> Option<()> {
    frame.grow_head(i32::from(new.family.header_length()) - packet.header_length as i32)?;
    let Parsed { protocol, class, .. } = *packet;
    let length = packet.payload_length() as u16;
    Fields { length, protocol, hop_limit: packet.hop_limit - 1, class }.write(frame, new)
}

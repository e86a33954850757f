//! Gives a packet its other addresses and ports, updating its checksums by the difference.

use lb_common::{
    checksum::Sum,
    flow::{Family, Flow, TCP, UDP, flags},
    headers::{Headers, IPV6_MIN_MTU, Piece, Wire},
    nat::Translation,
};

use super::options;
use crate::{
    compose::{Fields, sum_bytes},
    frame::{Bytes, ETHERNET, Frame},
    maps,
    plain::Plain,
    scratch::Scratch,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Request,
    Reply,
}

#[inline(never)]
pub fn rewrite(frame: Frame, scratch: &Scratch, direction: Direction) -> Option<()> {
    let Scratch { packet, out, datagram, .. } = scratch;
    match packet.protocol {
        _ if packet.piece.is_later() => {}
        TCP => rewrite_tcp(frame, packet, out, direction)?,
        _ => rewrite_udp(frame, packet, &out.flow)?,
    }
    // Senders that share an address afterwards would confuse each other's fragments.
    let id = datagram.tag;
    if packet.flow.family != out.flow.family {
        return change_family(frame, packet, &out.flow, id);
    }
    rewrite_ip(frame, &packet.flow, &out.flow)?;
    if packet.piece.is_fragment() { rewrite_id(frame, packet, id) } else { Some(()) }
}

/// For a plain packet whose sequence numbers stay, as does its family. On `None` it is unchanged.
#[inline(always)]
pub fn readdress<P: Plain>(frame: Frame, new: &Flow) -> Option<()> {
    let packet = P::of(frame)?;
    let (old, ports) = (&packet.flow(), packet.ports());
    let new = &new.within(P::FAMILY);
    if packet.protocol() == TCP {
        let tcp = ports.at::<18>(0)?;
        tcp.set::<16, _>(moved(tcp.get::<16, _>(), old, new).checksum());
    } else if !move_udp_checksum(ports.at(0)?, old, new) {
        return None;
    }
    ports.set::<0, _>(new.ports.0);
    rewrite_ip(frame, old, new)
}

/// Whether a fragment can become one of `family`. A UDP checksum that is missing cannot be made
/// from a part of the datagram (RFC 7915, 4.5).
#[inline(always)]
pub fn can_become(frame: Frame, packet: &Headers, family: Family) -> bool {
    let lacks_checksum = || {
        packet.protocol == UDP
            && !packet.piece.is_later()
            && frame.words(packet.transport()).is_some_and(|[_, rest]| rest >> 16 == 0)
    };
    !packet.piece.is_fragment()
        || ((family == packet.flow.family || packet.has_separable_headers())
            && (family == Family::V4 || !lacks_checksum()))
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
    packet: &Headers,
    out: &Translation,
    direction: Direction,
) -> Option<()> {
    let mut sum =
        moved(frame.at::<20>(packet.transport() as usize)?.get::<16, _>(), &packet.flow, &out.flow);
    let edits_options = match direction {
        Direction::Request => out.is_reused && packet.tcp.has(flags::SYN),
        Direction::Reply => out.shift != 0,
    };
    if edits_options && packet.options_length != 0 {
        sum = sum.with(options::edit(frame, packet, out.shift));
    }
    let tcp = frame.at::<20>(packet.transport() as usize)?;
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

/// `false` if there is none and one must be made. RFC 768 lets a sender leave it out, but IPv6 does
/// not (RFC 7915, 4.5).
#[inline(always)]
fn move_udp_checksum(udp: Bytes<8>, old: &Flow, new: &Flow) -> bool {
    let checksum = udp.get::<6, u16>();
    if checksum != 0 {
        udp.set::<6, _>(moved(checksum, old, new).udp_checksum());
    }
    checksum != 0 || new.family == Family::V4
}

#[inline(always)]
fn rewrite_udp(frame: Frame, packet: &Headers, new: &Flow) -> Option<()> {
    let udp = frame.at::<8>(packet.transport() as usize)?;
    udp.set::<0, _>(new.ports.0);
    if !move_udp_checksum(udp, &packet.flow, new) {
        let length = packet.payload_length();
        let sum = sum_bytes(frame, packet.transport(), length);
        let pseudo_header = Fields::new(packet.protocol, length as u16).pseudo_header(new);
        let checksum = pseudo_header.with(sum).udp_checksum();
        frame.at::<8>(packet.transport() as usize)?.set::<6, _>(checksum);
    }
    Some(())
}

#[inline(always)]
fn rewrite_ip(frame: Frame, old: &Flow, new: &Flow) -> Option<()> {
    if old.family == Family::V4 {
        let ip = frame.at::<20>(ETHERNET)?;
        // The TTL is the low byte of its word, as words lie here.
        let sum = Sum::of_checksum(ip.get::<10, _>()).without(1).readdressed(old, new);
        ip.set::<8, _>(ip.get::<8, u8>().wrapping_sub(1));
        ip.set::<10, _>(sum.checksum());
        ip.part::<12, 8>().set_words([new.client.0[0], new.service.0[0]]);
    } else {
        let ip = frame.at::<40>(ETHERNET)?;
        ip.set::<7, _>(ip.get::<7, u8>().wrapping_sub(1));
        ip.part::<8, 16>().set_words(new.client.0);
        ip.part::<24, 16>().set_words(new.service.0);
    }
    Some(())
}

#[inline(always)]
fn rewrite_id(frame: Frame, packet: &Headers, id: u32) -> Option<()> {
    if packet.flow.family == Family::V4 {
        let ip = frame.at::<20>(ETHERNET)?;
        let sum = Sum::of_checksum(ip.get::<10, _>()).without(ip.get::<4, u16>().into());
        ip.set::<4, _>(id as u16);
        ip.set::<10, _>(sum.with(id as u16).checksum());
    } else {
        frame.at::<4>(ETHERNET - 4 + packet.fragment_end as usize)?.set::<0, _>(id);
    }
    Some(())
}

/// RFC 7915, 4.1 and 5.1.
#[inline(always)]
fn change_family(frame: Frame, packet: &Headers, new: &Flow, id: u32) -> Option<()> {
    let Headers { protocol, class, piece, .. } = *packet;
    let (length, hop_limit) = (packet.payload_length() as u16, packet.hop_limit - 1);
    // An IPv6 sender never goes below its least MTU, so a narrower path must split the packet.
    let forbids_fragments = !piece.is_fragment() && packet.length > IPV6_MIN_MTU;
    let id = if piece.is_fragment() { id } else { maps::random() };
    let piece = Piece::new(id, piece.offset(), piece.has_more());
    Fields { length, protocol, hop_limit, class, piece, forbids_fragments }
        .exchange(frame, packet, new)
}

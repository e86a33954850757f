//! Reads a packet that has left the common path into the [`Scratch`].

use lb_common::{
    flow::Family,
    fragments::{Datagram, First},
    headers::{ETHERNET, Headers, Unreadable, Wire},
    image::{Image, Number},
    schedule::Effect,
};

use crate::{
    frame::{Frame, checked_once},
    icmp::Problem,
    maps::{self, Mapped},
    scratch::{Reading, Scratch},
};

/// Returns whether the packet may be NAT's.
#[inline(never)]
pub fn arrival(frame: Frame) -> bool {
    read_headers(frame);
    let (Some(image), Some(scratch)) = (Mapped::open(), maps::scratch()) else { return false };
    if image.directory().is_none_or(|directory| directory.links.has_tags == 0) {
        scratch.tag = 0;
    }
    if scratch.reading == Reading::Whole
        && scratch.packet.piece.is_fragment()
        && join_datagram(&image, scratch).is_none()
    {
        scratch.reading = Reading::Orphan;
    }
    match scratch.reading {
        Reading::Whole => scratch.packet.has_ports(),
        reading => reading == Reading::Error,
    }
}

checked_once! {
    pub fn read_headers(frame) {
        if let Some(scratch) = maps::scratch() {
            scratch.wish = Number::from_low_bits(frame.replay().map_or(0, |replay| replay.wish));
            scratch.out.effect = Effect::default();
            scratch.reading = read(frame, scratch);
        }
        0
    }
}

#[inline(always)]
fn read(frame: Frame, scratch: &mut Scratch) -> Reading {
    let Some(family) = frame.ether_type().and_then(Family::of_ether_type) else {
        return Reading::NotIp;
    };
    let packet = &mut scratch.packet;
    match read_ip(packet, frame, ETHERNET, family) {
        Ok(()) => {}
        Err(Unreadable::Cut) => return Reading::NotIp,
        Err(Unreadable::Faulty(fault)) => {
            scratch.fault = fault;
            return Reading::Faulty;
        }
    }
    if !frame.holds(ETHERNET.wrapping_add(packet.length)) || packet.read_transport(frame).is_none()
    {
        return Reading::Short;
    }
    if packet.is_icmp() && !packet.piece.is_fragment() && read_error(frame, scratch).is_some() {
        return Reading::Error;
    }
    Reading::Whole
}

#[inline(never)]
fn read_ip(headers: &mut Headers, frame: Frame, at: u32, family: Family) -> Result<(), Unreadable> {
    headers.read_ip(frame, at, family)
}

/// RFC 792 promises 8 bytes after the quoted IP header, and no more are needed.
#[inline(always)]
fn read_error(frame: Frame, scratch: &mut Scratch) -> Option<()> {
    let Scratch { packet, quote, problem, .. } = scratch;
    let (family, [start, rest]) = (packet.flow.family, frame.words(packet.transport())?);
    *problem = Problem::read(family, start as u8, (start >> 8) as u8, u32::from_be(rest))?;
    read_ip(quote, frame, packet.transport().wrapping_add(8), family).ok()?;
    let is_enough = packet.payload_length() >= quote.header_length.wrapping_add(8 + 8);
    (is_enough && packet.flow.service.is(&quote.flow.client, family)).then_some(())
}

/// `None` for a later fragment whose first has not come.
#[inline(always)]
fn join_datagram(image: &impl Image, scratch: &mut Scratch) -> Option<()> {
    let header = image.header()?;
    scratch.datagram = Datagram::of(&scratch.packet, header);
    let Scratch { packet, datagram, wish, .. } = scratch;
    if packet.piece.is_later() {
        First { protocol: packet.protocol, ports: packet.flow.ports, backend: *wish } =
            datagram.recall(maps::fragment_cell(datagram.cell)?, header.hz, maps::now())?;
    } else {
        leave_for_later_fragments(scratch, Number::NONE);
    }
    Some(())
}

/// Does nothing unless the packet is a first fragment.
#[inline(always)]
pub fn leave_for_later_fragments(scratch: &Scratch, backend: Number) {
    let Scratch { packet, datagram, .. } = scratch;
    if packet.piece.is_fragment()
        && !packet.piece.is_later()
        && let Some(cell) = maps::fragment_cell(datagram.cell)
    {
        let first = First { protocol: packet.protocol, ports: packet.flow.ports, backend };
        datagram.remember(cell, first, maps::now());
    }
}

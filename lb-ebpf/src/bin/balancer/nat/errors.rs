//! ICMP errors about translated packets. Each is written anew for the packet's true sender, with
//! the quote as that sender wrote it (RFC 5508, section 4).

use lb_common::{
    checksum::Sum,
    counters::{CounterId, DropReason},
    flow::{Family, Flow, TCP, UDP},
    image::{Backend, Directory, Image, NatTarget},
    nat::{Reply, Request, Translation},
};

use super::{
    Scratch, lane_of, leave,
    packet::Parsed,
    rewrite::{moved, shifted},
    route_to_client, to_client,
};
use crate::{
    compose::Fields,
    frame::{ETHERNET, Frame},
    icmp::{Problem, QUOTE},
    maps::{self, Translations, count},
    parse::{Ip, Ipv4, Ipv6},
    verdict::{Action, PASS, drop},
};

/// What is kept of a quote after its IP header.
const KEPT_WORDS: usize = (QUOTE as usize - 40) / 4;

/// An error as it came. The quote's headers are in [`Scratch::packet`].
pub struct Error {
    problem: Problem,
    /// From the one who reports it to the one who is told.
    flow: Flow,
    /// Where the quote's transport header lies in the frame, and how much follows.
    start: u32,
    length: u32,
    /// Its service's.
    counters: CounterId,
}

#[inline(always)]
pub fn translate(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    scratch: &mut Scratch,
) -> Action {
    if read(frame, scratch).is_none() {
        return PASS;
    }
    let Some(backend) = about_a_reply(image, directory, scratch) else {
        return about_a_request(frame, image, directory, scratch);
    };
    if backend.mtu == 0 || write::<2>(frame, scratch).is_none() {
        return drop(frame, scratch.error.counters, DropReason::NoRoute);
    }
    count(backend.counter, frame.packet_length() as u32);
    leave(frame, &backend.exit)
}

#[inline(never)]
fn read(frame: Frame, scratch: &mut Scratch) -> Option<()> {
    let Scratch { packet, error, .. } = scratch;
    let (family, end) = (packet.flow.family, ETHERNET as u32 + packet.length);
    let (icmp, quote) = (frame.at::<8>(packet.transport())?, packet.transport() + 8);
    error.problem = Problem::read(
        family,
        icmp.get::<0, _>(),
        icmp.get::<1, _>(),
        u32::from_be(icmp.get::<4, _>()),
    )?;
    error.flow = packet.flow;
    match family {
        Family::V4 => packet.read_ip(Ipv4::at(frame, quote)?),
        Family::V6 => packet.read_ip(Ipv6::at(frame, quote)?),
    }?;
    error.start = quote as u32 + packet.header_length;
    error.length = end.checked_sub(error.start)?.min(4 * KEPT_WORDS as u32);
    let is_for_the_sender = error.flow.service.is(&packet.flow.client, family);
    (error.length >= 8 && is_for_the_sender && matches!(packet.protocol, TCP | UDP)).then_some(())
}

/// From the clients' side. Readies the error for the backend that it returns.
#[inline(never)]
fn about_a_reply<'a>(
    image: &'a impl Image,
    directory: &'a Directory,
    scratch: &mut Scratch,
) -> Option<&'a Backend> {
    let Scratch { packet, out, error, .. } = scratch;
    out.flow = packet.flow.reversed();
    let lane =
        lane_of(image, directory, &out.flow, packet.protocol).filter(|l| l.translates != 0)?;
    let (outside, tcp) = (&out.flow, &packet.tcp);
    let (found, backend) =
        Request { image, directory, lane, outside, tcp, table: &Translations }.look()?;
    let reporter = error.flow.client;
    error.flow = found.inside(&Translations)?;
    (out.flow, out.shift) = (error.flow.reversed(), found.record.shift.load());
    // A backend that sees its clients' addresses sees their routers' too.
    if NatTarget::of(backend).sources.count == 0 && out.flow.family == packet.flow.family {
        error.flow.client = reporter;
    }
    error.counters = lane.counters;
    Some(backend)
}

/// From the backends' side, for a client.
#[inline(never)]
fn about_a_request(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    scratch: &mut Scratch,
) -> Action {
    let Scratch { packet, out, error, .. } = scratch;
    out.flow = packet.flow;
    let Some(reply) = Reply::look(image, directory, packet.protocol, &Translations, out) else {
        return PASS;
    };
    out.shift = out.shift.wrapping_neg();
    error.flow = out.flow.reversed();
    let route = route_to_client(image, directory, reply.found.record, &error.flow);
    match write::<1>(frame, scratch) {
        Some(()) => to_client(frame, route, reply.lane.counters),
        None => drop(frame, reply.lane.counters, DropReason::NoRoute),
    }
}

/// `SHIFTED` is the word of the TCP header that counts the client's bytes.
#[inline(always)]
fn write<const SHIFTED: usize>(frame: Frame, scratch: &mut Scratch) -> Option<()> {
    let Scratch { packet, out, error, .. } = scratch;
    if out.flow.family != packet.flow.family {
        error.problem = error.problem.translated(out.flow.family)?;
    }
    let quoted = requote::<SHIFTED>(frame, packet, out, error);
    (quoted != 0).then_some(())?;
    error.problem.write(frame, maps::body()?, &error.flow, quoted)
}

/// Writes the quote in the body, and returns its length, or 0.
#[inline(never)]
fn requote<const SHIFTED: usize>(
    frame: Frame,
    quoted: &Parsed,
    out: &Translation,
    error: &Error,
) -> u32 {
    let Some(body) = maps::body() else { return 0 };
    body.clear();
    let Parsed { protocol, hop_limit, class, .. } = *quoted;
    let fields = Fields { length: quoted.payload_length() as u16, protocol, hop_limit, class };
    let rest = match out.flow.family {
        Family::V4 => {
            body.0[2..7].copy_from_slice(&fields.ipv4(&out.flow));
            &mut body.0[7..]
        }
        Family::V6 => {
            body.0[2..12].copy_from_slice(&fields.ipv6(&out.flow));
            &mut body.0[12..]
        }
    };
    let Some(header) = rest.first_chunk_mut::<KEPT_WORDS>() else { return 0 };
    frame.load(error.start as usize, header, error.length as usize);

    header[0] = out.flow.ports.0;
    if protocol == UDP {
        let checksum = (header[1] >> 16) as u16;
        if checksum != 0 {
            let checksum = moved(checksum, &quoted.flow, &out.flow).udp_checksum();
            header[1] = header[1] & 0xffff | u32::from(checksum) << 16;
        }
    } else {
        let mut sum: Sum = moved(header[4] as u16, &quoted.flow, &out.flow);
        if error.length as usize >= 4 * (SHIFTED + 1) {
            header[SHIFTED] = shifted(header[SHIFTED], out.shift, &mut sum);
        }
        if error.length >= 18 {
            header[4] = header[4] & !0xffff | u32::from(sum.checksum());
        }
    }
    u32::from(out.flow.family.header_length()) + error.length
}

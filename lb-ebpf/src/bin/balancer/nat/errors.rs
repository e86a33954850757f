//! ICMP errors about translated packets. Each is written anew for the packet's true sender, with
//! the quote as that sender wrote it (RFC 5508, section 4).

use lb_common::{
    checksum::Sum,
    counters::{CounterId, DropReason},
    flow::{Family, Flow, UDP},
    headers::{ETHERNET, Headers, plain_length},
    image::{Backend, Directory, Image, Lane, NatTarget, Number},
    nat::{Reply, Request},
};

use super::{
    leave, replies,
    rewrite::{moved, shifted},
    route_to_client, to_client,
};
use crate::{
    compose::Fields,
    frame::Frame,
    icmp::QUOTE,
    maps::{self, Translations, count},
    rare::lane_of,
    scratch::Scratch,
    verdict::{Action, drop},
};

/// What is kept of a quote after its IP header.
const KEPT_WORDS: usize = (QUOTE as usize - 40) / 4;

/// An error as it is to go on.
pub struct Error {
    /// From the one who reports it to the one who is told.
    flow: Flow,
    /// Its service's.
    counters: CounterId,
}

#[inline(always)]
pub fn translate(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    scratch: &mut Scratch,
) -> Option<Action> {
    if !scratch.quote.has_ports() || scratch.quote.piece.is_later() {
        return None;
    }
    let Some(backend) = about_a_reply(image, directory, scratch) else {
        return about_a_request(frame, image, directory, scratch);
    };
    if backend.mtu == 0 || write::<2>(frame, scratch).is_none() {
        return Some(drop(frame, scratch.nat.error.counters, DropReason::NoRoute));
    }
    count(
        scratch.nat.error.counters.backend(backend.column),
        1,
        frame.length().wrapping_sub(ETHERNET),
    );
    Some(leave(frame, &backend.exit, backend.tag))
}

/// From the clients' side. Readies the error for the backend that it returns.
#[inline(never)]
fn about_a_reply<'a>(
    image: &'a impl Image,
    directory: &'a Directory,
    scratch: &mut Scratch,
) -> Option<&'a Backend> {
    let Scratch { packet, quote, out, nat, .. } = scratch;
    out.flow = quote.flow.reversed();
    let lane = lane_of(image, directory, &out.flow, quote.protocol).filter(|l| l.translates())?;
    let (outside, tcp) = (&out.flow, &quote.tcp);
    let wish =
        if lane.has(Lane::SPLITS) { replies::last_sender(image, outside) } else { Number::NONE };
    let (found, backend) =
        Request { image, directory, lane, outside, tcp, wish, table: &Translations }.look()?;
    nat.error.flow = found.inside(&Translations)?;
    (out.flow, out.shift) = (nat.error.flow.reversed(), found.record.shift.load());
    // A backend that sees its clients' addresses sees their routers' too.
    if NatTarget::of(backend).sources.count == 0 && out.flow.family == packet.flow.family {
        nat.error.flow.client = packet.flow.client;
    }
    nat.error.counters = lane.counters;
    Some(backend)
}

/// From the backends' side, for a client.
#[inline(never)]
fn about_a_request(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    scratch: &mut Scratch,
) -> Option<Action> {
    let Scratch { quote, out, nat, .. } = scratch;
    out.flow = quote.flow;
    let reply = Reply::look(image, directory, quote.protocol, &Translations, out)?;
    out.shift = out.shift.wrapping_neg();
    nat.error.flow = out.flow.reversed();
    let route = route_to_client(image, directory, reply.found.record, &nat.error.flow);
    Some(match write::<1>(frame, scratch) {
        Some(()) => {
            to_client(frame, route, reply.lane.counters, frame.length().wrapping_sub(ETHERNET))
        }
        None => drop(frame, reply.lane.counters, DropReason::NoRoute),
    })
}

/// `SHIFTED` is the word of the TCP header that counts the client's bytes.
#[inline(always)]
fn write<const SHIFTED: usize>(frame: Frame, scratch: &mut Scratch) -> Option<()> {
    let Scratch { quote, out, problem, .. } = scratch;
    if out.flow.family != quote.flow.family {
        let growth = plain_length(Family::V6, quote.piece) - plain_length(Family::V4, quote.piece);
        *problem = problem.translated(out.flow.family, growth)?;
    }
    let quoted = requote::<SHIFTED>(frame, scratch);
    (quoted != 0).then_some(())?;
    scratch.problem.write(frame, maps::body()?, &scratch.nat.error.flow, quoted)
}

/// Writes the quote in the body, and returns its length, or 0.
#[inline(never)]
fn requote<const SHIFTED: usize>(frame: Frame, scratch: &Scratch) -> u32 {
    let (Scratch { packet, quote: quoted, out, .. }, start) = (scratch, scratch.quoted_transport());
    let length =
        ETHERNET.wrapping_add(packet.length).wrapping_sub(start).min(4 * KEPT_WORDS as u32);
    let Some(body) = maps::body() else { return 0 };
    body.clear();
    let Headers { protocol, hop_limit, class, .. } = *quoted;
    let fields =
        Fields { hop_limit, class, ..Fields::new(protocol, quoted.payload_length() as u16) };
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
    frame.load(start as usize, header, length as usize);

    header[0] = out.flow.ports.0;
    if protocol == UDP {
        let checksum = (header[1] >> 16) as u16;
        if checksum != 0 {
            let checksum = moved(checksum, &quoted.flow, &out.flow).udp_checksum();
            header[1] = header[1] & 0xffff | u32::from(checksum) << 16;
        }
    } else {
        let mut sum: Sum = moved(header[4] as u16, &quoted.flow, &out.flow);
        if length as usize >= 4 * (SHIFTED + 1) {
            header[SHIFTED] = shifted(header[SHIFTED], out.shift, &mut sum);
        }
        if length >= 18 {
            header[4] = header[4] & !0xffff | u32::from(sum.checksum());
        }
    }
    u32::from(out.flow.family.header_length()) + length
}

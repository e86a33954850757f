//! Turns a packet into the answer to its sender. `None` means that it gets none.

use lb_common::{
    flow::{Address, Family, Flow, Ports, flags},
    image::Exit,
    nat::Signals,
};

use crate::{
    compose::Tcp,
    forward::set_macs,
    frame::{ETHERNET, Frame},
    icmp::{Problem, QUOTE},
    maps::{self, Rationed},
    parse::{Ip, Ipv4, Ipv6},
};

#[inline(never)]
pub fn error(frame: Frame, family: Family, problem: &Problem) -> Option<()> {
    let (back, length) = match family {
        Family::V4 => way_back(Ipv4::of(frame)?),
        Family::V6 => way_back(Ipv6::of(frame)?),
    };
    let (exit, body) = (begin(frame, &back, Rationed::Errors)?, maps::body()?);
    let quoted = length.min(QUOTE);
    body.clear();
    frame.load(ETHERNET, body.0.last_chunk_mut::<{ QUOTE as usize / 4 }>()?, quoted as usize)?;
    problem.write(frame, body, &back, quoted)?;
    set_macs(frame, &exit)
}

/// An IPv4 packet that allows fragments has no use for the size that would fit.
#[inline(always)]
pub fn too_big(frame: Frame, family: Family, mtu: u32) -> Option<()> {
    if family == Family::V4 && !Ipv4::of(frame)?.forbids_fragments() {
        return None;
    }
    error(frame, family, &Problem::too_big(family, mtu))
}

/// RFC 9293, 3.10.7.1.
#[inline(never)]
pub fn reset(frame: Frame, flow: &Flow, tcp: &Signals) -> Option<()> {
    if tcp.has(flags::RST) {
        return None;
    }
    let back = flow.reversed();
    let exit = begin(frame, &back, Rationed::Resets)?;
    let (sequence, acknowledged, flags) = match tcp.has(flags::ACK) {
        true => (tcp.acknowledged, 0, flags::RST),
        false => (0, tcp.end, flags::RST | flags::ACK),
    };
    Tcp { sequence, acknowledged, flags, window: 0 }.replace(frame, &back, [])?;
    set_macs(frame, &exit)
}

#[inline(always)]
fn way_back<I: Ip>(ip: I) -> (Flow, u32) {
    let (client, service) = (ip.destination(), ip.source());
    (Flow { family: I::FAMILY, client, service, ports: Ports(0) }, ip.length())
}

/// The MAC addresses for an answer, if one may be sent.
#[inline(always)]
fn begin(frame: Frame, back: &Flow, kind: Rationed) -> Option<Exit> {
    let macs = frame.head::<12>()?;
    let (own, senders) = (macs.get::<0, u64>(), macs.get::<4, u64>() >> 16);
    let exit = Exit { macs_head: senders | own << 48, macs_tail: (own >> 16) as u32, egress: 0 };
    (is_one_host(&back.service, back.family) && maps::may_send(kind)).then_some(exit)
}

/// RFC 1812, 4.3.2.7, and RFC 4443, 2.4.
#[inline(always)]
fn is_one_host(address: &Address, family: Family) -> bool {
    let [a, b, c, d] = address.0;
    match family {
        Family::V4 => matches!(a as u8, 1..=126 | 128..=223),
        Family::V6 => a as u8 != 0xff && a | b | c | d != 0,
    }
}

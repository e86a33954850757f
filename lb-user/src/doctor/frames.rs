//! The frames of a trial, and what to make of those that come back.

use std::net::IpAddr;

use anyhow::{Result, bail};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, IcmpEchoHeader, Icmpv4Type, Icmpv6Type, IpHeaders, IpNumber,
    LaxNetSlice, LaxSlicedPacket, PacketBuilder, PacketBuilderStep, TransportSlice,
};
use lb_common::{
    flow::Family,
    headers::ETHERNET,
    image::Backend,
    tunnel::{GUE_PORT, Tunnel},
};
use lb_core::{
    doctor::{Answer, Approach, Trial, Wrapping},
    network::Mac,
};

const ECHO_HEADER: u16 = 8;
const TCP_HEADER: u16 = 20;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// The option's type, and its length in units of eight bytes (RFC 4861, section 4.6.1).
const SOURCE_MAC_OPTION: [u8; 2] = [1, 1];
/// A SYN's sequence number is a multiple of this, so that its answer shows it, whether or not
/// that acknowledges the padding too.
const SEQUENCE_STEP: u32 = 1 << 16;

/// What ties an answer to its trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// The port that it came from, and a number.
    Numbered(u16, u16),
    Neighbour(Mac, IpAddr),
}

/// Each pair of `port` and `number` must be one trial's alone.
pub fn questions(trial: Trial, port: u16, number: u16) -> Result<(Mark, Vec<Vec<u8>>)> {
    let (approach, length) = match trial {
        Trial::Neighbour(it) => {
            return Ok((Mark::Neighbour(it.macs[0], it.target.ip()), vec![solicitation(&it)?]));
        }
        Trial::Small(approach) => (approach, 0),
        Trial::FullSize(approach, length) => (approach, length),
    };
    let (from, to) = (approach.client, approach.target.ip());
    let hop_limit = if approach.is_last_hop { 1 } else { Backend::HOP_LIMIT };
    let start = || ip(approach.macs, from, to, hop_limit);
    let padding =
        |header| vec![0; length.saturating_sub(Family::of(to).header_length() + header).into()];

    let (mut ping, mut syn) = (Vec::new(), Vec::new());
    match to {
        IpAddr::V4(_) => {
            start()?.icmpv4_echo_request(port, number).write(&mut ping, &padding(ECHO_HEADER))
        }
        IpAddr::V6(_) => {
            start()?.icmpv6_echo_request(port, number).write(&mut ping, &padding(ECHO_HEADER))
        }
    }?;
    let segment =
        start()?.tcp(port, approach.target.port(), u32::from(number) * SEQUENCE_STEP, 1024);
    segment.syn().write(&mut syn, &padding(TCP_HEADER))?;
    let wrapped = [syn, ping].into_iter().map(|frame| match approach.wrapping {
        Some(wrapping) => wrap(&frame, approach.macs, wrapping, Family::of(to), port),
        None => Ok(frame),
    });
    Ok((Mark::Numbered(port, number), wrapped.collect::<Result<_>>()?))
}

fn ip(
    [to_mac, from_mac]: [Mac; 2],
    from: IpAddr,
    to: IpAddr,
    hop_limit: u8,
) -> Result<PacketBuilderStep<IpHeaders>> {
    let ethernet = PacketBuilder::ethernet2(from_mac, to_mac);
    Ok(match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), hop_limit),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), hop_limit),
        _ => bail!("{from} cannot send to {to}"),
    })
}

fn wrap(frame: &[u8], macs: [Mac; 2], it: Wrapping, inner: Family, port: u16) -> Result<Vec<u8>> {
    let (outer, packet) =
        (ip(macs, it.from, it.to, Backend::HOP_LIMIT)?, &frame[ETHERNET as usize..]);
    let (protocol, mut wrapped) = (IpNumber(it.tunnel.protocol(inner)), Vec::new());
    match it.tunnel {
        Tunnel::Ipip => outer.write(&mut wrapped, protocol, packet),
        Tunnel::Gue => outer.udp(port, GUE_PORT).write(&mut wrapped, packet),
        Tunnel::Gre => {
            let header = [[0; 2], inner.ether_type().to_ne_bytes()];
            outer.write(&mut wrapped, protocol, &[header.as_flattened(), packet].concat())
        }
    }?;
    Ok(wrapped)
}

/// To the backend alone, so that no other host answers or learns from it.
fn solicitation(approach: &Approach) -> Result<Vec<u8>> {
    let ([to, from], mut frame) = (approach.macs, Vec::new());
    match approach.target.ip() {
        // A probe, which names no sender (RFC 5227, section 2.1.1).
        IpAddr::V4(target) => {
            let arp = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: from,
                sender_ipv4: [0; 4],
                target_mac: [0; 6],
                target_ipv4: target.octets(),
            };
            PacketBuilder::ethernet2(from, to).arp(arp.to_arp_packet()).write(&mut frame)?;
        }
        IpAddr::V6(target) => ip(approach.macs, approach.client, target.into(), u8::MAX)?
            .icmpv6_raw(SOLICITATION, 0, [0; 4])
            .write(&mut frame, &[&target.octets()[..], &SOURCE_MAC_OPTION, &from].concat())?,
    }
    Ok(frame)
}

/// `frame` may be cut short.
pub fn answer(frame: &[u8]) -> Option<(Mark, Answer)> {
    let packet = LaxSlicedPacket::from_ethernet(frame).ok()?;
    let sender: Mac = *frame.get(6..)?.first_chunk()?;
    let echo = |IcmpEchoHeader { id, seq }| Some((Mark::Numbered(id, seq), Answer::Echo));
    let neighbour = |address: IpAddr| Some((Mark::Neighbour(sender, address), Answer::Echo));
    match (packet.net?, packet.transport) {
        (LaxNetSlice::Arp(arp), _) if arp.operation() == ArpOperation::REPLY => {
            neighbour(<[u8; 4]>::try_from(arp.sender_protocol_addr()).ok()?.into())
        }
        (_, Some(TransportSlice::Icmpv4(icmp))) => match icmp.icmp_type() {
            Icmpv4Type::EchoReply(header) => echo(header),
            _ => None,
        },
        (_, Some(TransportSlice::Icmpv6(icmp))) => match icmp.icmp_type() {
            Icmpv6Type::EchoReply(header) => echo(header),
            _ if icmp.type_u8() == ADVERTISEMENT => {
                neighbour((*icmp.payload().first_chunk::<16>()?).into())
            }
            _ => None,
        },
        (_, Some(TransportSlice::Tcp(tcp))) if tcp.ack() && (tcp.syn() || tcp.rst()) => {
            let number = (tcp.acknowledgment_number() / SEQUENCE_STEP) as u16;
            let answer = if tcp.syn() { Answer::Accepted } else { Answer::Reset };
            Some((Mark::Numbered(tcp.destination_port(), number), answer))
        }
        _ => None,
    }
}

//! Frames as a client would send them, built by a library that shares no code with Turnout.

use std::net::{IpAddr, SocketAddr};

use etherparse::{
    IcmpEchoHeader, Icmpv4Type, Icmpv6Type, IpHeaders, PacketBuilder, PacketBuilderStep,
};

use super::{Control, Packet, Transport};

pub const CLIENT_SIDE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xc1];
pub const BALANCER_SIDE_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0xba];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Syn,
    Ack,
    Fin,
    Udp,
}

/// The two addresses must be of one family. IPv4 has "don't fragment" set.
pub fn frame(kind: Kind, client: SocketAddr, service: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let transport = match kind {
        Kind::Syn => Transport::syn(1),
        Kind::Ack => Transport::Tcp { control: None, sequence: 1, ack: Some(1) },
        Kind::Fin => Transport::Tcp { control: Some(Control::Fin), sequence: 1, ack: Some(1) },
        Kind::Udp => Transport::UDP,
    };
    Packet::new(transport, client, service).carrying(payload).frame()
}

/// A ping, or its reply.
pub fn echo(from: IpAddr, to: IpAddr, is_reply: bool, payload: &[u8]) -> Vec<u8> {
    let (ip, header) =
        (addressed(from, to, 64), IcmpEchoHeader { id: 0, seq: payload.len() as u16 });
    let mut frame = Vec::new();
    match (to.is_ipv4(), is_reply) {
        (true, false) => ip.icmpv4(Icmpv4Type::EchoRequest(header)).write(&mut frame, payload),
        (true, true) => ip.icmpv4(Icmpv4Type::EchoReply(header)).write(&mut frame, payload),
        (false, false) => ip.icmpv6(Icmpv6Type::EchoRequest(header)).write(&mut frame, payload),
        (false, true) => ip.icmpv6(Icmpv6Type::EchoReply(header)).write(&mut frame, payload),
    }
    .expect("the payload fits a packet");
    frame
}

/// The Ethernet and IP headers of a frame that comes to the balancer.
pub fn addressed(from: IpAddr, to: IpAddr, ttl: u8) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(CLIENT_SIDE_MAC, BALANCER_SIDE_MAC);
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), ttl),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), ttl),
        _ => panic!("{from} and {to} are of different families"),
    }
}

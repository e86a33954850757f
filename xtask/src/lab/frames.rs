//! Frames as a client would send them, built by a library that shares no code with Turnout.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, PacketBuilder, PacketBuilderStep};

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

/// The Ethernet and IP headers of a frame that comes to the balancer.
pub fn addressed(from: IpAddr, to: IpAddr, ttl: u8) -> PacketBuilderStep<IpHeaders> {
    let ethernet = PacketBuilder::ethernet2(CLIENT_SIDE_MAC, BALANCER_SIDE_MAC);
    match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), ttl),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), ttl),
        _ => panic!("{from} and {to} are of different families"),
    }
}

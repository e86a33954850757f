//! Frames as a client would send them, built by a library that shares no code with Turnout.

use std::net::{IpAddr, SocketAddr};

use etherparse::{IpHeaders, PacketBuilder};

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
    let ethernet = PacketBuilder::ethernet2(CLIENT_SIDE_MAC, BALANCER_SIDE_MAC);
    let ip = match (client.ip(), service.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("{client} and {service} are of different families"),
    };
    let mut frame = Vec::new();
    let tcp = |ip: etherparse::PacketBuilderStep<IpHeaders>| {
        ip.tcp(client.port(), service.port(), 1, 1024)
    };
    match kind {
        Kind::Syn => tcp(ip).syn().write(&mut frame, payload),
        Kind::Ack => tcp(ip).ack(1).write(&mut frame, payload),
        Kind::Fin => tcp(ip).ack(1).fin().write(&mut frame, payload),
        Kind::Udp => ip.udp(client.port(), service.port()).write(&mut frame, payload),
    }
    .expect("the payload fits a packet");
    frame
}

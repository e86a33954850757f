//! Tunnelled packets as a balancer sends them, built by a library that shares no code with Turnout.

use std::net::IpAddr;

use anyhow::Result;
use etherparse::{Ethernet2Header, IpNumber, Ipv4Header};
use xtask::lab::{Addresses, Family, Kind, addressed, frame};

pub const INNER_PORT: u16 = 5000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tunnel {
    Ipip,
    Gue,
    Gre,
}

/// A tunnel with its families.
#[derive(Clone, Copy, Debug)]
pub struct Wrapping {
    pub tunnel: Tunnel,
    pub outer: Family,
    pub inner: Family,
}

impl Wrapping {
    pub fn all() -> impl Iterator<Item = Self> {
        [Tunnel::Ipip, Tunnel::Gue, Tunnel::Gre].into_iter().flat_map(|tunnel| {
            Family::BOTH
                .into_iter()
                .flat_map(move |outer| Family::BOTH.map(|inner| Self { tunnel, outer, inner }))
        })
    }

    /// An inner packet.
    pub fn datagram(self, from: Addresses, to: Addresses, payload: &str) -> Vec<u8> {
        datagram(from.of(self.inner), to.of(self.inner), payload)
    }

    pub fn wrap(self, from: Addresses, to: Addresses, inner: &[u8]) -> Result<Vec<u8>> {
        let (ip, mut frame) = (addressed(from.of(self.outer), to.of(self.outer), 64), Vec::new());
        let protocol = if self.inner == Family::V4 { IpNumber::IPV4 } else { IpNumber::IPV6 };
        match self.tunnel {
            Tunnel::Ipip => ip.write(&mut frame, protocol, inner)?,
            Tunnel::Gue => ip.udp(50_000, 6080).write(&mut frame, inner)?,
            Tunnel::Gre => {
                let gre = [&[0, 0], &ether_type(self.inner), inner].concat();
                ip.write(&mut frame, IpNumber::GRE, &gre)?;
            }
        }
        let mut packet = frame.split_off(Ethernet2Header::LEN);
        if (self.tunnel, self.outer) == (Tunnel::Gue, Family::V4) {
            // No UDP checksum.
            packet[26..28].fill(0);
        }
        Ok(packet)
    }
}

pub fn datagram(from: IpAddr, to: IpAddr, payload: &str) -> Vec<u8> {
    frame(Kind::Udp, (from, INNER_PORT).into(), (to, INNER_PORT).into(), payload.as_bytes())
        .split_off(Ethernet2Header::LEN)
}

/// `packet` with this DSCP and ECN.
pub fn with_class(mut packet: Vec<u8>, class: u8) -> Result<Vec<u8>> {
    if family(&packet) == Family::V4 {
        packet[1] = class;
        return with_ipv4_header(&packet, |_| Ok(()));
    }
    packet[..2].copy_from_slice(&(0x6000 | u16::from(class) << 4).to_be_bytes());
    Ok(packet)
}

/// `packet` with its header edited, and the checksum set right.
pub fn with_ipv4_header(
    packet: &[u8],
    edit: impl FnOnce(&mut Ipv4Header) -> Result<()>,
) -> Result<Vec<u8>> {
    let (mut header, payload) = Ipv4Header::from_slice(packet)?;
    edit(&mut header)?;
    header.set_payload_len(payload.len())?;
    header.header_checksum = header.calc_header_checksum();
    Ok([&header.to_bytes(), payload].concat())
}

pub fn framed(to: [u8; 6], packet: &[u8]) -> Vec<u8> {
    [&to[..], &[2, 0, 0, 0, 0, 1], &ether_type(family(packet)), packet].concat()
}

fn family(packet: &[u8]) -> Family {
    if packet[0] >> 4 == 4 { Family::V4 } else { Family::V6 }
}

fn ether_type(family: Family) -> [u8; 2] {
    if family == Family::V4 { [0x08, 0x00] } else { [0x86, 0xdd] }
}

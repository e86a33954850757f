//! A frame that left in a tunnel.

use std::net::IpAddr;

use anyhow::{Result, bail};
use etherparse::{Ethernet2Header, IpNumber, IpSlice};
use xtask::lab::{Packet, Transport};

use crate::support::{shapes::class_of, wrapping::Tunnel};

pub struct Tunnelled {
    pub tunnel: Tunnel,
    pub source: IpAddr,
    pub backend: IpAddr,
    /// DSCP and ECN.
    pub class: u8,
    pub flow_label: Option<u32>,
    pub source_port: Option<u16>,
    pub inner: Vec<u8>,
}

impl Tunnelled {
    /// Checks all of the outer headers that does not depend on the test.
    pub fn decode(frame: &[u8]) -> Result<Self> {
        let (ethernet, packet) = Ethernet2Header::from_slice(frame)?;
        let outer = IpSlice::from_slice(packet)?;
        let flow_label = match &outer {
            IpSlice::Ipv4(ip) => {
                let header = ip.header().to_header();
                assert_eq!(header.header_checksum, header.calc_header_checksum(), "{header:?}");
                assert_eq!((ethernet.ether_type.0, header.time_to_live), (0x0800, 64));
                assert!(header.dont_fragment && !header.is_fragmenting_payload());
                None
            }
            IpSlice::Ipv6(ip) => {
                assert_eq!((ethernet.ether_type.0, ip.header().hop_limit()), (0x86dd, 64));
                Some(ip.header().flow_label().value())
            }
        };
        let (protocol, payload) = (outer.payload().ip_number, outer.payload().payload);
        let (tunnel, source_port, inner) = match (protocol, payload[0] >> 4, payload) {
            (IpNumber::IPV4, 4, inner) | (IpNumber::IPV6, 6, inner) => (Tunnel::Ipip, None, inner),
            (IpNumber::GRE, _, [0, 0, 0x08, 0x00, 0x40..0x50, ..])
            | (IpNumber::GRE, _, [0, 0, 0x86, 0xdd, 0x60..0x70, ..]) => {
                (Tunnel::Gre, None, &payload[4..])
            }
            (IpNumber::UDP, ..) => {
                let udp = Packet::decode(frame)?;
                let transport = Transport::Udp { has_checksum: udp.to.is_ipv6() };
                assert_eq!((udp.to.port(), udp.transport), (6080, transport));
                assert_eq!(udp.payload, payload[8..]);
                (Tunnel::Gue, Some(udp.from.port()), &payload[8..])
            }
            _ => bail!("no tunnel: {frame:02x?}"),
        };
        Ok(Self {
            tunnel,
            source: outer.source_addr(),
            backend: outer.destination_addr(),
            class: class_of(&outer),
            flow_label,
            source_port,
            inner: inner.to_vec(),
        })
    }
}

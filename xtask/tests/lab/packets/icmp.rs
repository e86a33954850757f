//! ICMP errors of either family, as values.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, bail};
use etherparse::{
    Icmpv4Type, Icmpv6Type, IpSlice, LaxIpSlice, SlicedPacket, TransportSlice, icmpv4, icmpv6,
};
use xtask::lab::{Packet, Subnet, Transport, addressed};

use super::ETHERNET;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Problem {
    PortUnreachable,
    TimeExceeded,
    TooBig { mtu: isize },
}

#[derive(Debug)]
pub struct IcmpError {
    pub from: IpAddr,
    pub to: IpAddr,
    pub problem: Problem,
    /// From the IP header on.
    pub quote: Vec<u8>,
}

impl Problem {
    fn as_v4(self) -> Icmpv4Type {
        use icmpv4::{DestUnreachableHeader::*, TimeExceededCode::TtlExceededInTransit};
        match self {
            Self::PortUnreachable => Icmpv4Type::DestinationUnreachable(Port),
            Self::TimeExceeded => Icmpv4Type::TimeExceeded(TtlExceededInTransit),
            Self::TooBig { mtu } => {
                Icmpv4Type::DestinationUnreachable(FragmentationNeeded { next_hop_mtu: mtu as u16 })
            }
        }
    }

    fn as_v6(self) -> Icmpv6Type {
        use icmpv6::{DestUnreachableCode::Port, TimeExceededCode::HopLimitExceeded};
        match self {
            Self::PortUnreachable => Icmpv6Type::DestinationUnreachable(Port),
            Self::TimeExceeded => Icmpv6Type::TimeExceeded(HopLimitExceeded),
            Self::TooBig { mtu } => Icmpv6Type::PacketTooBig { mtu: mtu as u32 },
        }
    }
}

impl IcmpError {
    /// What a router on the way of `frame` sends back, quoting up to `length` bytes of its packet.
    pub fn about(frame: &[u8], problem: Problem, length: usize) -> Result<Self> {
        let to = IpSlice::from_slice(&frame[ETHERNET..])?.source_addr();
        let router = Subnet::FAR.router();
        let from = if to.is_ipv4() { router.v4.into() } else { router.v6.into() };
        let quote = frame.iter().copied().skip(ETHERNET).take(length).collect();
        Ok(Self { from, to, problem, quote })
    }

    /// The sender and the receiver of the quoted packet.
    pub fn quoted_ends(&self) -> Result<(SocketAddr, SocketAddr)> {
        let (ip, _) = LaxIpSlice::from_slice(&self.quote)?;
        let [a, b, c, d] = *ip.payload().payload.first_chunk().context("no ports are quoted")?;
        let (from, to) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        Ok(((ip.source_addr(), from).into(), (ip.destination_addr(), to).into()))
    }

    pub fn frame(&self) -> Vec<u8> {
        let (ip, mut frame) = (addressed(self.from, self.to, 64), Vec::new());
        match self.to {
            IpAddr::V4(_) => ip.icmpv4(self.problem.as_v4()).write(&mut frame, &self.quote),
            IpAddr::V6(_) => ip.icmpv6(self.problem.as_v6()).write(&mut frame, &self.quote),
        }
        .expect("the quote fits a packet");
        frame
    }

    /// Checks that the frame is a well-formed report of `problem`.
    pub fn decode(frame: &[u8], problem: Problem) -> Result<Self> {
        let ip = IpSlice::from_slice(&frame[ETHERNET..])?;
        let quote = match (&ip, SlicedPacket::from_ethernet(frame)?.transport) {
            (IpSlice::Ipv4(ip), Some(TransportSlice::Icmpv4(icmp))) => {
                let header = ip.header().to_header();
                assert_eq!(header.header_checksum, header.calc_header_checksum());
                assert_eq!(icmp.icmp_type(), problem.as_v4());
                assert_eq!(icmp.checksum(), icmp.icmp_type().calc_checksum(icmp.payload()));
                icmp.payload()
            }
            (IpSlice::Ipv6(ip), Some(TransportSlice::Icmpv6(icmp))) => {
                assert_eq!(icmp.icmp_type(), problem.as_v6());
                assert!(icmp.is_checksum_valid(ip.header().source(), ip.header().destination()));
                icmp.payload()
            }
            (_, other) => bail!("not ICMP: {other:?}"),
        };
        Ok(Self {
            from: ip.source_addr(),
            to: ip.destination_addr(),
            problem,
            quote: quote.to_vec(),
        })
    }

    /// The sender of `packet` gets this, and finds its socket and sequence number in the quote.
    #[track_caller]
    pub fn assert_is_about(&self, packet: &Packet) {
        let original = &packet.frame()[ETHERNET..];
        assert_eq!(self.to, packet.from.ip());
        // Version, length, protocol, addresses and ports, and for TCP the sequence number.
        let transport = if packet.transport == Transport::UDP { 6 } else { 8 };
        let fields = match self.to {
            IpAddr::V4(_) => [0..1, 2..4, 9..10, 12..20 + transport],
            IpAddr::V6(_) => [0..1, 4..6, 6..7, 8..40 + transport],
        };
        for field in fields {
            assert_eq!(self.quote[field.clone()], original[field], "{self:02x?} for {packet:?}");
        }
        if let Ok((header, _)) = etherparse::Ipv4Header::from_slice(&self.quote) {
            assert_eq!(header.header_checksum, header.calc_header_checksum(), "in the quote");
        }
    }
}

//! ICMP errors: those that the balancer translates, and those that it sends.

use std::net::IpAddr;

use anyhow::{Result, bail};
use etherparse::{Icmpv4Type, Icmpv6Type, IpSlice, SlicedPacket, TransportSlice, icmpv4, icmpv6};
use xtask::lab::{MinimalLab, Packet, Subnet, Transport, addressed};

use super::{Bench, Flow, hopped, nat_service};
use crate::{
    nat::site::{Mode, in_every_mode},
    packets::{ETHERNET, client},
};

in_every_mode!(errors_are_translated_both_ways, an_expiring_ttl_is_answered, too_big_is_answered);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Problem {
    PortUnreachable,
    TimeExceeded,
    TooBig { mtu: isize },
}

#[derive(Debug)]
struct IcmpError {
    from: IpAddr,
    to: IpAddr,
    problem: Problem,
    /// From the IP header on.
    quote: Vec<u8>,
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
    /// What a router on the way of `packet` sends back, quoting up to `length` bytes of it.
    fn about(packet: &Packet, problem: Problem, length: usize) -> Self {
        let router = Subnet::FAR.router();
        let from = if packet.from.is_ipv4() { router.v4.into() } else { router.v6.into() };
        let quote = packet.frame().into_iter().skip(ETHERNET).take(length).collect();
        Self { from, to: packet.from.ip(), problem, quote }
    }

    fn frame(&self) -> Vec<u8> {
        let (ip, mut frame) = (addressed(self.from, self.to, 64), Vec::new());
        match self.to {
            IpAddr::V4(_) => ip.icmpv4(self.problem.as_v4()).write(&mut frame, &self.quote),
            IpAddr::V6(_) => ip.icmpv6(self.problem.as_v6()).write(&mut frame, &self.quote),
        }
        .expect("the quote fits a packet");
        frame
    }

    /// Checks that the frame is a well-formed report of `problem`.
    fn decode(frame: &[u8], problem: Problem) -> Result<Self> {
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
    fn assert_is_about(&self, packet: &Packet) {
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

fn tcp_and_udp(bench: &Bench, mode: Mode) -> Result<[Flow; 2]> {
    let open = |transport| bench.open(&Packet::new(transport, client(mode.service, 1), mode.web()));
    Ok([open(Transport::syn(1000))?, open(Transport::UDP)?])
}

fn errors_are_translated_both_ways(mode: Mode) -> Result<()> {
    let bench = Bench::nat(mode)?;
    for flow in tcp_and_udp(&bench, mode)? {
        let ways = [(flow.sent.clone(), mode.growth()), (flow.arrived.answer(), -mode.growth())];
        for (packet, growth) in ways {
            let packet = packet.carrying(&[7; 1001]);
            let translated = bench.translate(&packet)?;
            // RFC 792 promises only eight bytes after the IP header.
            let shortest = if translated.to.is_ipv4() { 28 } else { 48 };
            for length in [shortest, 101, 548, usize::MAX] {
                for (reported, expected) in [
                    (Problem::PortUnreachable, Problem::PortUnreachable),
                    (Problem::TimeExceeded, Problem::TimeExceeded),
                    (Problem::TooBig { mtu: 1400 }, Problem::TooBig { mtu: 1400 - growth }),
                ] {
                    let error = IcmpError::about(&translated, reported, length);
                    IcmpError::decode(&bench.sent(&error.frame())?, expected)?
                        .assert_is_about(&packet);
                }
            }
        }
        bench.assert_alive(&flow)?;
    }
    Ok(())
}

#[test]
fn an_error_about_the_hosts_own_connection_is_passed() -> Result<()> {
    for mode in [Mode::FULL_4, Mode::FULL_6] {
        let bench = Bench::nat(mode)?;
        let mut own = bench.connect(client(mode.service, 1), mode.web())?.arrived;
        own.from.set_port(40_000);
        bench.assert_passed(&own.answer().frame());
        bench.assert_passed(&IcmpError::about(&own, Problem::TooBig { mtu: 1400 }, 100).frame());
    }
    Ok(())
}

fn an_expiring_ttl_is_answered(mode: Mode) -> Result<()> {
    let bench = Bench::nat(mode)?;
    for flow in tcp_and_udp(&bench, mode)? {
        for packet in [flow.sent, flow.arrived.answer()] {
            let last_hop = Packet { ttl: 2, ..packet };
            assert_eq!(bench.translate(&last_hop)?.ttl, 1);
            let expiring = hopped(last_hop);
            let answer = bench.sent(&expiring.frame())?;
            IcmpError::decode(&answer, Problem::TimeExceeded)?.assert_is_about(&expiring);
        }
    }
    bench.assert_drops(&[("ttl_expired", 4)]);
    Ok(())
}

fn too_big_is_answered(mode: Mode) -> Result<()> {
    let (to_backends, to_clients) = (1400, 1350);
    let lab = MinimalLab::new()?;
    for (subnet, family, mtu) in
        [(Subnet::FAR, mode.backends, to_backends), (Subnet::CLIENTS, mode.service, to_clients)]
    {
        let (prefix, gateway) = (subnet.prefix(family), lab.gateway.address.of(family));
        lab.balancer.run(&format!("ip route add {prefix} via {gateway} mtu {mtu}"))?;
    }
    let bench = Bench::in_lab(lab, &nat_service("web", mode, mode.web()), "")?;
    for flow in tcp_and_udp(&bench, mode)? {
        for (packet, mtu) in [
            (flow.sent, to_backends - mode.growth()),
            (flow.arrived.answer(), to_clients + mode.growth()),
        ] {
            let room = mtu as usize + ETHERNET - packet.frame().len();
            assert_eq!(
                bench.translate(&packet.clone().carrying(&vec![7; room]))?.payload.len(),
                room
            );
            let too_big = packet.carrying(&vec![7; room + 1]);
            let answer = bench.sent(&too_big.frame())?;
            IcmpError::decode(&answer, Problem::TooBig { mtu })?.assert_is_about(&too_big);
        }
    }
    bench.assert_drops(&[("too_big", 4)]);
    Ok(())
}

//! Packets that are forwarded.

use std::collections::BTreeSet;

use anyhow::Result;
use etherparse::{
    Ipv4Header, NetSlice, SlicedPacket, TransportSlice, icmpv4::DestUnreachableHeader,
};
use xtask::lab::{BALANCER_SIDE_MAC, CLIENT_SIDE_MAC, Kind, SERVICE, frame};

use super::*;

const ALL: &str =
    "'192.0.2.10:80', '192.0.2.10:80/udp', '[2001:db8::10]:80', '[2001:db8::10]:80/udp'";

fn every_kind(payload: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    Family::BOTH.into_iter().flat_map(move |family| {
        [Kind::Syn, Kind::Ack, Kind::Udp]
            .map(|kind| frame(kind, client(family, 40_000), SERVICE.port(family, 80), payload))
    })
}

fn macs(bench: &Bench) -> Result<Vec<u8>> {
    Ok([bench.lab.gateway.mac(INTERFACE)?, bench.lab.balancer.mac(INTERFACE)?].concat())
}

#[test]
fn l2_changes_the_macs_and_nothing_else() -> Result<()> {
    for backend in ["10.0.0.1", "fd00::1"] {
        let bench = Bench::new(&service("web", ALL, "l2", &format!("'{backend}'")))?;
        let mut bytes = 0;
        for packet in every_kind(b"hello") {
            assert_eq!(bench.sent(&packet)?, [&macs(&bench)?, &packet[12..]].concat());
            bytes += packet.len() - ETHERNET;
        }
        let counted = bench.turnout.backend("web", backend)?;
        assert_eq!((&counted["packets"], &counted["bytes"]), (&6.into(), &bytes.into()));
        bench.assert_drops(&[]);
    }
    Ok(())
}

#[test]
fn ipip_wraps_each_family_in_each_at_every_length() -> Result<()> {
    for family in Family::BOTH {
        let backend = Subnet::FAR.host(11).of(family);
        let bench = Bench::new(&service("web", ALL, "ipip", &format!("'{backend}'")))?;
        let macs = macs(&bench)?;
        for length in 0..=1400 {
            for packet in every_kind(&vec![length as u8; length]) {
                let out = bench.tunnelled(&packet)?;
                assert_eq!(
                    (out.source, out.backend),
                    (bench.lab.balancer.address.of(family), backend)
                );
                assert_eq!(out.inner, packet[ETHERNET..]);
                assert_eq!(bench.sent(&packet)?[..12], macs);
            }
        }
        bench.assert_drops(&[]);
    }
    Ok(())
}

#[test]
fn a_source_prefix_varies_with_the_flow_and_every_checksum_is_right() -> Result<()> {
    let backends = "'10.2.255.255', 'fd00:2::11'";
    let sources = "source = ['172.31.0.0/16', 'fd00:5::/120']";
    let bench = Bench::new(&(service("web", ALL, "ipip", backends) + sources))?;
    let (mut v4, mut v6, mut checksums) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for n in 0..300_000_u32 {
        let from = (std::net::Ipv4Addr::from(0x6440_0000 + n), n as u16).into();
        let packet =
            frame(Kind::Udp, from, SERVICE.port(Family::V4, 80), &[0; 64][..n as usize % 64]);
        match bench.tunnelled(&packet)?.source {
            IpAddr::V4(source) => {
                assert_eq!(source.octets()[..2], [172, 31]);
                checksums.insert(bench.sent(&packet)?[24..26].to_vec());
                v4.insert(source)
            }
            IpAddr::V6(source) => v6.insert(source.to_bits() - (0xfd00_0005 << 96)),
        };
    }
    assert!(v4.len() > 50_000 && checksums.len() > 50_000, "{} and {}", v4.len(), checksums.len());
    assert_eq!(v6, (0..256).collect());
    Ok(())
}

#[test]
fn padding_and_ipv4_options_change_neither_the_backend_nor_the_packet() -> Result<()> {
    let backends: String = (1..=50).map(|n| format!("'10.2.0.{n}',")).collect();
    let bench = Bench::new(&service("web", ALL, "ipip", &backends))?;
    for words in 1..=10 {
        let plain = frame(Kind::Ack, client(Family::V4, words), SERVICE.port(Family::V4, 80), &[]);
        let (mut header, rest) = Ipv4Header::from_slice(&plain[ETHERNET..])?;
        header.options = [1; 40][..usize::from(words) * 4].try_into()?;
        header.set_payload_len(rest.len())?;
        let packet = [&header.to_bytes()[..], rest].concat();

        let out = bench.tunnelled(&[&plain[..ETHERNET], &packet, &[0xaa; 6]].concat())?;
        assert_eq!((out.backend, out.inner), (bench.tunnelled(&plain)?.backend, packet));
    }
    Ok(())
}

#[test]
fn each_address_port_and_range_leads_to_its_service() -> Result<()> {
    let services = [
        service(
            "a",
            "'192.0.2.10:80', '192.0.2.10:8000-8100', '[2001:db8::10]:8101/udp'",
            "ipip",
            "'10.2.0.1'",
        ),
        service(
            "b",
            "'192.0.2.10:443', '192.0.2.10:8101-8200', '192.0.2.10:80/udp'",
            "ipip",
            "'10.2.0.2'",
        ),
        service("c", "'192.0.2.11:*', '[2001:db8::10]:*'", "ipip", "'10.2.0.3'"),
    ];
    let bench = Bench::new(&services.concat())?;
    let cases = [
        (Kind::Syn, "192.0.2.10:80", Some(1)),
        (Kind::Udp, "192.0.2.10:80", Some(2)),
        (Kind::Syn, "192.0.2.10:443", Some(2)),
        (Kind::Udp, "192.0.2.10:443", None),
        (Kind::Syn, "192.0.2.10:7999", None),
        (Kind::Syn, "192.0.2.10:8000", Some(1)),
        (Kind::Syn, "192.0.2.10:8100", Some(1)),
        (Kind::Syn, "192.0.2.10:8101", Some(2)),
        (Kind::Syn, "192.0.2.10:8201", None),
        (Kind::Udp, "192.0.2.10:8050", None),
        (Kind::Syn, "192.0.2.11:1", Some(3)),
        (Kind::Syn, "192.0.2.11:65535", Some(3)),
        (Kind::Syn, "[2001:db8::10]:8101", Some(3)),
        (Kind::Udp, "[2001:db8::10]:8101", Some(1)),
    ];
    for (kind, to, backend) in cases {
        let to: SocketAddr = to.parse()?;
        let packet =
            frame(kind, client(if to.is_ipv4() { Family::V4 } else { Family::V6 }, 1), to, &[]);
        match backend {
            Some(n) => {
                assert_eq!(bench.tunnelled(&packet)?.backend, IpAddr::from([10, 2, 0, n]), "{to}")
            }
            None => bench.assert_refused(&packet),
        }
    }
    bench.assert_drops(&[("no_service", 4)]);
    Ok(())
}

#[test]
fn flows_spread_by_weight() -> Result<()> {
    let backends =
        "'10.2.0.1', { address = '10.2.0.2', weight = 3 }, { address = '10.2.0.3', weight = 0 }";
    let bench = Bench::new(&service("web", ALL, "ipip", backends))?;
    for port in 0..20_000 {
        bench.sent(&frame(
            Kind::Syn,
            client(Family::V6, port),
            SERVICE.port(Family::V6, 80),
            &[],
        ))?;
    }
    let packets = |name| bench.turnout.backend("web", name).unwrap()["packets"].as_u64().unwrap();
    assert!(packets("10.2.0.1").abs_diff(5000) < 300, "{}", packets("10.2.0.1"));
    assert_eq!((packets("10.2.0.1") + packets("10.2.0.2"), packets("10.2.0.3")), (20_000, 0));
    Ok(())
}

#[test]
fn a_packet_too_big_for_the_tunnel_is_answered_with_what_fits() -> Result<()> {
    for (backend, fits) in [("'10.2.0.1'", 1480), ("'fd00:2::1'", 1460)] {
        let bench = Bench::new(&service("web", ALL, "ipip", backend))?;
        for (family, headers) in [(Family::V4, 40), (Family::V6, 60)] {
            let (from, to) = (client(family, 1), SERVICE.port(family, 80));
            let of_length = |length: usize| frame(Kind::Ack, from, to, &vec![7; length - headers]);
            assert_eq!(bench.sent(&of_length(fits))?.len(), ETHERNET + 1500);

            let packet = of_length(fits + 1);
            let answer = bench.sent(&packet)?;
            assert_eq!(answer[..12], [CLIENT_SIDE_MAC, BALANCER_SIDE_MAC].concat());
            let ip = IpSlice::from_slice(&answer[ETHERNET..])?;
            assert_eq!((ip.source_addr(), ip.destination_addr()), (to.ip(), from.ip()));
            assert_eq!(told_mtu(&answer)?, fits);
            assert!(packet[ETHERNET..].starts_with(&ip.payload().payload[8..]));
        }
        bench.assert_drops(&[("too_big", 2)]);
    }
    Ok(())
}

/// Checks the checksums on the way.
fn told_mtu(answer: &[u8]) -> Result<usize> {
    use etherparse::{Icmpv4Type::DestinationUnreachable, Icmpv6Type::PacketTooBig};
    let sliced = SlicedPacket::from_ethernet(answer)?;
    match (sliced.net, sliced.transport) {
        (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Icmpv4(icmp)))
            if let DestinationUnreachable(DestUnreachableHeader::FragmentationNeeded {
                next_hop_mtu,
            }) = icmp.icmp_type() =>
        {
            assert_eq!(
                ip.header().header_checksum(),
                ip.header().to_header().calc_header_checksum()
            );
            assert_eq!(icmp.checksum(), icmp.icmp_type().calc_checksum(icmp.payload()));
            Ok(next_hop_mtu.into())
        }
        (Some(NetSlice::Ipv6(ip)), Some(TransportSlice::Icmpv6(icmp)))
            if let PacketTooBig { mtu } = icmp.icmp_type() =>
        {
            assert!(icmp.is_checksum_valid(ip.header().source(), ip.header().destination()));
            Ok(mtu as usize)
        }
        other => bail!("not a \"too big\": {other:?}"),
    }
}

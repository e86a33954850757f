//! Packets that are forwarded.

use std::collections::BTreeSet;

use anyhow::Result;
use xtask::lab::{Kind, SERVICE, frame};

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

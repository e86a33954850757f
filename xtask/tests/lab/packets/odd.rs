//! Packets that are not forwarded: they pass untouched, or are dropped for a reason.

use anyhow::Result;
use xtask::lab::{Kind, SECOND_SERVICE, SERVICE, frame, wait_until};

use super::*;

/// On an address that is only routed here, and on the host's own.
fn bench(options: &str) -> Result<Bench> {
    let listens = ["192.0.2.10", "[2001:db8::10]", "10.0.0.2", "[fd00::2]"];
    let listens = listens.map(|host| format!("'{host}:80', '{host}:80/udp',")).concat();
    Bench::in_lab(MinimalLab::new()?, &service("web", &listens, "ipip", "'10.2.0.1'"), options)
}

#[test]
fn every_truncation_is_dropped_once_it_shows_a_service_address() -> Result<()> {
    let bench = bench("")?;
    let mut dropped = 0;
    for (family, ip_header) in [(Family::V4, 20), (Family::V6, 40)] {
        for kind in [Kind::Syn, Kind::Udp] {
            let ours = frame(kind, client(family, 1), SERVICE.port(family, 80), b"payload");
            let other = frame(kind, client(family, 1), SECOND_SERVICE.port(family, 80), b"payload");
            // The kernel runs nothing shorter than an Ethernet header.
            for length in ETHERNET..ours.len() {
                bench.assert_passed(&other[..length]);
                if length < ETHERNET + ip_header {
                    bench.assert_passed(&ours[..length]);
                } else {
                    bench.assert_dropped(&ours[..length]);
                    dropped += 1;
                }
            }
        }
    }
    bench.assert_drops(&[("truncated", dropped)]);
    assert_eq!(bench.turnout.backend("web", "10.2.0.1")?["packets"], 0);
    Ok(())
}

/// A byte of the IP header, its new value, and what that makes of the packet.
const SPOILT: [(Family, usize, u8, &str); 6] = [
    (Family::V4, 0, 0x44, "malformed"),
    (Family::V4, 0, 0x65, "malformed"),
    (Family::V4, 9, 132, "no_service"),
    (Family::V6, 0, 0x40, "malformed"),
    (Family::V6, 6, 132, "no_service"),
    (Family::V6, 6, 58, "no_service"),
];

#[test]
fn what_no_service_takes_is_dropped_unless_the_address_is_the_hosts() -> Result<()> {
    let bench = bench("")?;
    let mut expected = BTreeMap::new();
    for (family, offset, value, reason) in SPOILT {
        let spoilt = |to: xtask::lab::Addresses| {
            let mut packet = frame(Kind::Syn, client(family, 1), to.port(family, 80), &[]);
            packet[ETHERNET + offset] = value;
            packet
        };
        bench.assert_passed(&spoilt(bench.lab.balancer.address));
        bench.assert_passed(&spoilt(SECOND_SERVICE));
        bench.assert_dropped(&spoilt(SERVICE));
        *expected.entry(reason).or_default() += 1;
        bench.assert_drops(&Vec::from_iter(expected.clone()));
    }
    for family in Family::BOTH {
        let to_host = |port| {
            frame(Kind::Syn, client(family, 1), bench.lab.balancer.address.port(family, port), &[])
        };
        bench.assert_passed(&to_host(22));
        bench.tunnelled(&to_host(80))?;
    }
    Ok(())
}

#[test]
fn an_ip_length_that_leaves_no_room_for_the_header_is_truncated() -> Result<()> {
    let bench = bench("")?;
    let mut packet = frame(Kind::Syn, client(Family::V4, 1), SERVICE.port(Family::V4, 80), &[]);
    for length in 0..40 {
        packet[ETHERNET + 3] = length;
        bench.assert_dropped(&packet);
    }
    bench.assert_drops(&[("truncated", 40)]);
    Ok(())
}

#[test]
fn a_service_without_a_way_out_says_why() -> Result<()> {
    let services = [
        service("idle", "'192.0.2.10:80'", "ipip", "{ address = '10.2.0.1', weight = 0 }"),
        service("lost", "'192.0.2.10:81'", "l2", "'10.0.0.99'"),
    ];
    let bench = Bench::new(&services.concat())?;
    for port in [80, 81, 81] {
        bench.assert_dropped(&frame(
            Kind::Syn,
            client(Family::V4, 1),
            SERVICE.port(Family::V4, port),
            &[],
        ));
    }
    bench.assert_drops(&[("no_backend", 1), ("no_next_hop", 2)]);
    let reason = bench.turnout.backend("lost", "10.0.0.99")?["reason"].to_string();
    assert!(reason.contains("does not answer"), "{reason}");
    Ok(())
}

#[test]
fn the_debug_log_names_each_drop() -> Result<()> {
    let bench = bench("--log debug")?;
    for family in Family::BOTH {
        let (from, to) = (client(family, 1), SERVICE.port(family, 22));
        bench.assert_refused(&frame(Kind::Syn, from, to, &[]));
        let line = format!("dropped {} > {}: no_service", from.ip(), to.ip());
        wait_until(&line, || Ok(bench.turnout.log().contains(&line)))?;
    }
    Ok(())
}

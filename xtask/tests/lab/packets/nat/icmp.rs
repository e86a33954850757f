//! ICMP errors: those that the balancer translates, and those that it sends.

use anyhow::Result;
use xtask::lab::{MinimalLab, Packet, Subnet, Transport};

use super::{Bench, Flow, hopped, nat_service};
use crate::{
    nat::site::in_every_mode,
    packets::{
        ETHERNET, client,
        icmp::{IcmpError, Problem},
    },
    support::modes::Mode,
};

in_every_mode!(errors_are_translated_both_ways, an_expiring_ttl_is_answered, too_big_is_answered);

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
                    let error = IcmpError::about(&translated.frame(), reported, length)?;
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
        bench.assert_passed(
            &IcmpError::about(&own.frame(), Problem::TooBig { mtu: 1400 }, 100)?.frame(),
        );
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

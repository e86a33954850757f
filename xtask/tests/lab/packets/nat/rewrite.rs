//! Addresses, ports, checksums and next hops. Decoding a packet checks its sums in full.

use anyhow::Result;
use xtask::lab::{Family, INTERFACE, MinimalLab, Packet, Subnet, Transport, wait_until};

use super::{Bench, backend, hopped, nat_service};
use crate::{nat::site::in_every_mode, packets::client, support::modes::Mode};

in_every_mode!(only_addresses_ports_and_ttl_change, udp_checksums_of_zero);

fn only_addresses_ports_and_ttl_change(mode: Mode) -> Result<()> {
    // In a crowded table `dnat` may have to change a port.
    let bench = Bench::roomy(MinimalLab::new()?, &nat_service("web", mode, mode.web()))?;
    let mut random = fastrand::Rng::with_seed(1);
    for port in 1..=60 {
        let from = Subnet::CLIENTS.host(random.u8(2..255)).port(mode.service, port * 1091);
        let transport = if port % 2 == 0 { Transport::syn(random.u32(..)) } else { Transport::UDP };
        let flow = bench.open(&Packet::new(transport, from, mode.web()))?;
        let source = flow.arrived.from;
        if mode.is_dnat() {
            assert_eq!(source, from);
        } else {
            assert_eq!(source.ip(), Subnet::NEAR.balancer().of(mode.backends));
        }

        for length in [0, 1, 2, 3, random.usize(..1400), 1400] {
            let payload = Vec::from_iter((0..length).map(|_| random.u8(..)));
            let request = Packet { ttl: random.u8(2..), ..flow.sent.clone() }.carrying(&payload);
            let expected = Packet { from: source, to: backend(mode), ..hopped(request.clone()) };
            assert_eq!(bench.translate(&request)?, expected);

            let reply = flow.arrived.answer().carrying(&payload);
            assert_eq!(bench.translate(&reply)?, hopped(flow.sent.answer().carrying(&payload)));
        }
    }
    bench.assert_drops(&[]);
    Ok(())
}

fn udp_checksums_of_zero(mode: Mode) -> Result<()> {
    let bench = Bench::nat(mode)?;
    let flow = bench.open(&Packet::new(Transport::UDP, client(mode.service, 1), mode.web()))?;
    for (packet, leaves_as) in [(flow.sent, mode.backends), (flow.arrived.answer(), mode.service)] {
        let checksum_with = |payload: [u8; 2]| -> Result<[u8; 2]> {
            let frame = bench.sent(&packet.clone().carrying(&payload).frame())?;
            Packet::decode(&frame)?;
            Ok([frame[frame.len() - 4], frame[frame.len() - 3]])
        };
        // A payload that equals the checksum without it brings the sum to zero.
        assert_eq!(checksum_with(checksum_with([0, 0])?)?, [0xff, 0xff]);

        // IPv6 has no datagrams without a checksum: RFC 8200, 8.1.
        for length in [0, 1, 7, 64, 1001, 1452].into_iter().filter(|_| packet.from.is_ipv4()) {
            let payload = Vec::from_iter((0..length).map(|nth| nth as u8 | 1));
            let bare =
                Packet { transport: Transport::Udp { has_checksum: false }, ..packet.clone() };
            let out = bench.translate(&bare.carrying(&payload))?;
            assert_eq!(out.transport, Transport::Udp { has_checksum: leaves_as == Family::V6 });
            assert_eq!(out.payload, payload);
        }
    }
    Ok(())
}

#[test]
fn replies_go_to_the_next_hop_of_the_longest_route() -> Result<()> {
    for (mode, wide, narrow) in
        [(Mode::FULL_4, "10.0.0.0/8", "10.1.0.2/31"), (Mode::DNAT_6, "fd00::/16", "fd00:1::2/127")]
    {
        let bench = Bench::nat(mode)?;
        let host = &bench.lab.balancer;
        let reply = bench.connect(client(mode.service, 1), mode.web())?.arrived.answer().frame();
        let own = host.mac(INTERFACE)?;
        assert_eq!(bench.sent(&reply)?[..12], [bench.lab.gateway.mac(INTERFACE)?, own].concat());

        let goes_to = |router: u8| {
            let macs = [[2, 0, 0, 0, 0, router], own].concat();
            wait_until(&format!("replies go to router {router}"), || {
                Ok(bench.sent(&reply).is_ok_and(|frame| frame[..12] == macs))
            })
        };
        for (prefix, router) in [(wide, 7), (narrow, 8)] {
            let via = Subnet::NEAR.host(router).of(mode.service);
            host.run(&format!("ip neighbour add {via} dev lan0 lladdr 02:00:00:00:00:0{router}"))?;
            host.run(&format!("ip route add {prefix} via {via}"))?;
            goes_to(router)?;
        }
        host.run(&format!("ip route del {narrow}"))?;
        goes_to(7)?;
    }
    Ok(())
}

//! Datagrams that do not fit a packet, and packets that do not fit a page.

use std::thread;

use anyhow::Result;
use xtask::lab::{Packet, Subnet, Transport};

use super::*;
use crate::support::{
    json::number,
    shapes::{edit_ipv4, fragments},
};

/// The first two leave a tail of one byte, in IPv4 and in IPv6.
const LENGTHS: [usize; 4] = [2953, 2889, 9000, 65_507];

#[test]
fn the_kernels_full_size_fragments_arrive_both_ways() -> Result<()> {
    for xdp in ["native", "generic"] {
        let yard = Yard::on(Lab::new(2)?, &format!("xdp = '{xdp}'"))?;
        for mode in Mode::all() {
            let ends = yard.ends(mode)?;
            LENGTHS.into_iter().try_for_each(|length| ends.exchange(length))?;
        }
        assert_eq!(yard.turnout.status()?["packets"]["dropped"], 0);
    }
    Ok(())
}

/// Fragments grow in IPv6, so one way or the other they are split and sent on by the controller.
#[test]
fn they_cross_between_two_interfaces() -> Result<()> {
    let lab = Lab::builder().far_backends(1).second_interface().build()?;
    let (backend, modes) = (&lab.far_backends[0], [Mode::FULL_4_TO_6, Mode::FULL_6_TO_4]);
    let services = modes.map(|mode| mode.service_table([backend.address])).concat();
    let _turnout =
        Turnout::started(&lab.balancer, &format!("interface = ['lan0', 'lan1']\n{services}"))?;
    for mode in modes {
        let at = backend.address.port(mode.backends, mode.backend_port());
        Ends::new(&lab.client, mode.listen(), backend, at)?.exchange(9000)?;
    }
    Ok(())
}

#[test]
fn those_that_fit_need_no_controller() -> Result<()> {
    let mut yard = Yard::new()?;
    yard.turnout.kill();
    for (id, mode) in (0..).zip(Mode::all()) {
        exchange_by_hand(&yard, mode, &noise(4 * 1400 - 7), |frame| fragments(frame, id, 1400))?;
    }
    Ok(())
}

/// Sends a datagram from one of the node's sockets, in the frames that `shape` makes of it.
fn send_by_hand(
    lab: &Lab,
    (node, from): (&Node, &UdpSocket),
    to: SocketAddr,
    payload: &[u8],
    shape: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let next_hop = match node.name == lab.client.name {
        true => lab.router.mac("clients")?,
        false => lab.balancer.mac(INTERFACE)?,
    };
    let frames =
        shape(&Packet::new(Transport::UDP, from.local_addr()?, to).carrying(payload).frame())?;
    let tap = node.tap(INTERFACE)?;
    frames.iter().try_for_each(|frame| tap.send(next_hop, frame))
}

/// Reversed in even rounds, and shuffled in odd ones. Every other pair has the largest fragments.
fn out_of_order(frame: &[u8], round: u16) -> Result<Vec<Vec<u8>>> {
    let mut pieces = fragments(frame, round, if round & 2 == 0 { 1448 } else { 512 })?;
    match round % 2 {
        0 => pieces.reverse(),
        _ => fastrand::Rng::with_seed(round.into()).shuffle(&mut pieces),
    }
    Ok(pieces)
}

/// On a new flow. The reply is sent too, if it comes by the balancer.
fn exchange_by_hand(
    yard: &Yard,
    mode: Mode,
    payload: &[u8],
    shape: impl Fn(&[u8]) -> Result<Vec<Vec<u8>>>,
) -> Result<()> {
    let ends = yard.ends(mode)?;
    send_by_hand(yard, (&yard.client, &ends.client), mode.listen(), payload, &shape)?;
    let seen = expect(&ends.server, payload)?;
    if mode.is_nat() {
        send_by_hand(yard, (server(yard, mode), &ends.server), seen, payload, &shape)?;
        expect(&ends.client, payload)?;
    }
    Ok(())
}

#[test]
fn they_arrive_in_any_order() -> Result<()> {
    let (yard, payload) = (Yard::new()?, noise(4 * 1448 - 7));
    for (round, mode) in (0..).zip(Mode::all().flat_map(|mode| [mode; 4])) {
        exchange_by_hand(&yard, mode, &payload, |frame| out_of_order(frame, round))?;
    }
    assert_eq!(yard.turnout.status()?["packets"]["dropped"], 0);
    Ok(())
}

#[test]
fn a_whole_packet_that_allows_it_is_split_to_fit() -> Result<()> {
    let (yard, payload) = (Yard::new()?, noise(1472));
    for mode in Mode::all().filter(|mode| mode.service == Family::V4) {
        let ends = yard.ends(mode)?;
        send_by_hand(&yard, (&yard.client, &ends.client), mode.listen(), &payload, |frame| {
            Ok(vec![edit_ipv4(frame, |ip| ip.dont_fragment = false)?])
        })?;
        expect(&ends.server, &payload)?;
    }
    Ok(())
}

#[test]
fn the_hosts_own_address_takes_a_services_fragments_and_its_own() -> Result<()> {
    let (host, backend) = (Subnet::NEAR.balancer(), Subnet::NEAR.host(11).port(Family::V4, 53));
    let [v4, v6] = Family::BOTH.map(|family| host.port(family, 53));
    let service = format!(
        "[service.dns]\nlisten = ['{v4}/udp', '{v6}/udp']\nforward = 'full-nat'\ncheck = 'none'\n\
         backends = '{backend}'\n"
    );
    let (yard, payload) = (Yard::on(Lab::new(2)?, &service)?, noise(5000));
    for family in Family::BOTH {
        let (listen, own) = (host.port(family, 53), host.port(family, 5353));
        let flows = [(listen, &yard.backends[0], backend), (own, &yard.balancer, own)];
        for (round, (to, node, at)) in (0..).step_by(2).zip(flows) {
            let ends = Ends::new(&yard.client, to, node, at)?;
            LENGTHS.into_iter().try_for_each(|length| ends.exchange(length))?;
            let shape = |frame: &[u8]| out_of_order(frame, round);
            send_by_hand(&yard, (&yard.client, &ends.client), to, &payload, shape)?;
            expect(&ends.server, &payload)?;
        }
    }
    assert_eq!(yard.turnout.status()?["packets"]["dropped"], 0);
    Ok(())
}

#[test]
fn a_flood_of_orphans_takes_little_memory_and_is_counted() -> Result<()> {
    const ORPHANS: u16 = 30_000;
    let (yard, mode) = (Yard::new()?, Mode::FULL_4);
    let (ends, payload) = (yard.ends(mode)?, noise(3000));
    // A link might lose some of them.
    let program = yard.balancer.attached_program(INTERFACE)?;
    let from = Subnet::CLIENTS.host(99).port(Family::V4, 1);
    let whole = Packet::new(Transport::UDP, from, mode.listen()).carrying(&payload).frame();
    let mut orphan = fragments(&whole, 0, 1400)?.remove(1);
    let (before, mut most) = (yard.turnout.memory_kib()?, 0);
    for id in 0..ORPHANS {
        orphan[18..20].copy_from_slice(&id.to_be_bytes());
        program.run(&orphan)?;
        // Slowly enough for most to reach the controller.
        if id % 200 == 0 {
            thread::sleep(Duration::from_millis(10));
            most = most.max(yard.turnout.memory_kib()?);
        }
    }
    assert!(most < before + (12 << 10), "from {before} KiB to {most}");

    let dropped = || number(&yard.turnout.status()?["drops"]["fragment"]);
    wait_until("all are given up", || Ok(dropped()? >= ORPHANS.into()))?;
    assert_eq!(dropped()?, u64::from(ORPHANS));
    ends.exchange(9000)?;
    let shape = |frame: &[u8]| out_of_order(frame, 0);
    send_by_hand(&yard, (&yard.client, &ends.client), mode.listen(), &payload, shape)?;
    expect(&ends.server, &payload).map(drop)
}

#[test]
fn jumbo_frames_go_end_to_end() -> Result<()> {
    let lab = Lab::new(2)?;
    for node in lab.backends.iter().chain([&lab.client, &lab.balancer]) {
        node.run(&format!("ip link set {INTERFACE} mtu 9000"))?;
        lab.router.run(&format!("ip link set {} mtu 9000", node.name))?;
    }
    let yard = Yard::on(lab, "")?;
    assert_eq!(yard.turnout.status()?["interfaces"][0]["xdp"], "native");
    for mode in Mode::all() {
        let ends = yard.ends(mode)?;
        [8900, 30_000].into_iter().try_for_each(|length| ends.exchange(length))?;
        yard.transfer(mode, 300_000).both_ways()?;
        let counted = &yard.turnout.service(&mode.name())?["backends"][0];
        assert!(number(&counted["bytes"])? > 1500 * number(&counted["packets"])?, "{counted}");
    }
    Ok(())
}

//! Every frame is counted once, whatever it holds and whatever is reloaded.

use std::{env, ops::Range};

use anyhow::Result;
use fastrand::Rng;
use nix::net::if_::if_nametoindex;
use xtask::lab::{
    Addresses, CLIENT_SIDE_MAC, Kind, Packet, SECOND_SERVICE, SERVICE, Transport, addressed, echo,
    frame, wait_until,
};

use super::{
    every_mode::{quiet_lab, services},
    icmp::{IcmpError, Problem},
    *,
};
use crate::support::shapes::{
    DESTINATION, ROUTING, edit_ipv4, fragments, noise, with_extension, with_options,
};

const FRAMES: u64 = 150_000;
/// On the balancer's link, so ARP and NDP are answered for it.
const CLAIMED: Addresses = Subnet::NEAR.host(100);
const HOST: Addresses = Subnet::NEAR.balancer();

/// Services with QUIC's IDs on the host's own address and on a claimed one, and one with no backend.
fn further_services() -> String {
    let quic = |name, address: Addresses, forward| {
        let [v4, v6] = Family::BOTH.map(|family| address.port(family, 443));
        let backends = "{ address = '10.0.0.11', id = 1 }, { address = 'fd00::12', id = 2 }";
        service(name, &format!("'{v4}/udp', '{v6}/udp'"), forward, backends)
            + "quic_lb = { id_length = 1 }\n"
    };
    let idle = "{ address = '10.2.0.1', weight = 0 }";
    quic("own", HOST, "full-nat")
        + &quic("claimed", CLAIMED, "gue")
        + &service("idle", "'192.0.2.10:400-500/udp'", "ipip", idle)
}

fn questions_for(target: Addresses) -> Result<[Vec<u8>; 2]> {
    let asker = Subnet::NEAR.router();
    let start =
        [&[0xff; 6][..], &CLIENT_SIDE_MAC, &[8, 6, 0, 1, 8, 0, 6, 4, 0, 1], &CLIENT_SIDE_MAC];
    let arp = [&start.concat()[..], &asker.v4.octets(), &[0; 6], &target.v4.octets()].concat();
    let mut solicitation = Vec::new();
    addressed(asker.v6.into(), target.v6.into(), 255)
        .icmpv6_raw(135, 0, [0; 4])
        .write(&mut solicitation, &target.v6.octets())?;
    Ok([arp, solicitation])
}

/// Runs of frames that belong together.
fn corpus(bench: &Bench) -> Result<Vec<Vec<Vec<u8>>>> {
    let (mut packets, mut others) = (Vec::new(), Vec::new());
    for flow in bench.conversations(1)? {
        let (request, reply) = (flow.request, flow.reply);
        let first = Packet::new(Transport::syn(5), client(flow.mode.service, 2), request.to);
        for (seen, problem) in [
            (request.answer(), Problem::TooBig { mtu: 1300 }),
            (reply.answer(), Problem::PortUnreachable),
        ] {
            others.push(IcmpError::about(&seen.frame(), problem, 60)?.frame());
        }
        let outer = bench.sent(&request.clone().carrying(&noise(1380)).frame())?;
        others.push(IcmpError::about(&outer, Problem::TooBig { mtu: 1400 }, 500)?.frame());
        packets.extend([first, request, reply]);
    }
    for family in Family::BOTH {
        for address in [SERVICE, SECOND_SERVICE, HOST, CLAIMED] {
            let (from, to) = (client(family, 3), address.port(family, 443));
            for start in [&[0x40, 0, 1][..], &[0xe0, 0, 0, 0, 1, 8, 0, 2]] {
                packets.push(Packet::new(Transport::UDP, from, to).carrying(start));
            }
            others.push(echo(from.ip(), to.ip(), false, &noise(40)));
            others.extend(questions_for(address)?);
        }
    }
    let mut runs = Vec::from_iter(others.into_iter().map(|frame| vec![frame]));
    for (id, packet) in (0..).zip(packets) {
        let of_length = |length| {
            packet.clone().carrying(&[&packet.payload[..], &noise(length)].concat()).frame()
        };
        let (small, large) = (of_length(40), of_length(1460));
        let unusual = match packet.from.is_ipv4() {
            true => edit_ipv4(&large, |ip| ip.dont_fragment = false)?,
            false => with_extension(&with_extension(&small, DESTINATION, 8)?, ROUTING, 8)?,
        };
        let pieces = [fragments(&small, id, 32)?, fragments(&of_length(3000), !id, 1480)?];
        runs.extend([with_options(&small, 8)?, unusual, small, large].map(|frame| vec![frame]));
        runs.extend(pieces);
    }
    Ok(runs)
}

fn mutate(frame: &mut Vec<u8>, random: &mut Rng) {
    const TELLING: [u8; 14] = [0, 1, 4, 6, 17, 41, 43, 44, 58, 60, 0x45, 0x4f, 0x80, 0xff];
    let at = random.usize(..frame.len().min(128));
    match random.u8(..8) {
        0 => frame.truncate(random.usize(ETHERNET..=frame.len())),
        1 => frame.extend(noise(random.usize(..40))),
        2 => frame.insert(at, random.u8(..)),
        3 => frame[at] = random.u8(..),
        4 | 5 => frame[at] ^= 1 << random.u8(..8),
        _ => frame[at] = TELLING[random.usize(..TELLING.len())],
    }
}

/// Feeds at least [`FRAMES`], and returns how many, and how many of them were passed.
fn feed(bench: &Bench, corpus: &[Vec<Vec<u8>>], random: &mut Rng) -> Result<(u64, u64)> {
    let (device, mut fed, mut passed) = (if_nametoindex(INTERFACE)?, 0, 0);
    while fed < FRAMES {
        let mut run = corpus[random.usize(..corpus.len())].clone();
        if random.bool() {
            random.shuffle(&mut run);
        }
        for mut frame in run {
            (0..random.u8(..4)).for_each(|_| mutate(&mut frame, random));
            fed += 1;
            if let Outcome::Passed(out) = bench.program.run_from(device, &frame)? {
                assert_eq!(out, frame, "frame {fed} was passed with changes");
                passed += 1;
            }
        }
    }
    Ok((fed, passed))
}

#[test]
fn mutated_frames_add_up_and_pass_only_unchanged() -> Result<()> {
    let seed = env::var("MUTATION_SEED").map_or(Ok(1), |seed| seed.parse())?;
    let bench = Bench::in_lab(quiet_lab(1500)?, &(services(|_| "") + &further_services()), "")?;
    let (corpus, before) = (corpus(&bench)?, bench.totals()?);
    let (fed, passed) =
        bench.lab.balancer.enter(|| feed(&bench, &corpus, &mut Rng::with_seed(seed)))?;

    let expected = before.received + fed;
    wait_until("the slow path is through", || Ok(bench.totals()?.received >= expected))?;
    let (totals, drops) = (bench.totals()?, bench.drops()?);
    assert_eq!(totals.forwarded + totals.answered + totals.passed + totals.dropped, expected);
    assert_eq!((totals.received, totals.passed), (expected, before.passed + passed));
    assert_eq!(drops.values().sum::<u64>(), totals.dropped);

    // Or the corpus has lost its reach.
    assert!(totals.forwarded > fed / 10 && totals.answered > 100, "{totals:?}");
    for reason in
        "truncated malformed fragment no_service no_backend too_big no_flow ttl_expired".split(' ')
    {
        assert!(drops.contains_key(reason), "no {reason} in {drops:?}");
    }
    Ok(())
}

#[test]
fn the_totals_outlast_the_services_and_backends_that_they_were_counted_for() -> Result<()> {
    let web = |name: &str, port: u16, backends: Range<u16>| {
        let backends = backends.map(|n| format!("'10.2.{}.{}',", n / 200, 1 + n % 200));
        service(name, &format!("'192.0.2.10:{port}'"), "ipip", &String::from_iter(backends))
            + "drain_timeout = '1ms'\ntable_size = 1009\n"
    };
    let mut bench = Bench::in_lab(quiet_lab(1500)?, &web("a", 80, 0..2), "")?;
    let (mut forwarded, mut dropped) = (0, 0);
    let files = [
        (80, web("a", 80, 1..2)),
        (80, web("a", 80, 1..4)),
        (81, web("b", 81, 0..2)),
        (82, web("c", 82, 0..2)),
        // These need a larger map.
        (83, web("d", 83, 0..600)),
        (80, web("a", 80, 0..2)),
    ];
    for (step, (port, services)) in files.iter().cycle().take(2 * files.len()).enumerate() {
        if step < files.len() {
            bench.reload(services)?;
        } else {
            bench.turnout.kill();
            bench.turnout.write(&file(services))?;
            bench.turnout.start()?;
            bench.program = bench.lab.balancer.attached_program(INTERFACE)?;
        }
        let to = SERVICE.port(Family::V4, *port);
        for port in 1..=20 {
            bench.tunnelled(&frame(Kind::Syn, client(Family::V4, port), to, &[]))?;
        }
        bench.assert_refused(&frame(Kind::Syn, client(Family::V4, 1), to, &[7; 1460]));
        (forwarded, dropped) = (forwarded + 20, dropped + 1);
        let totals = bench.totals()?;
        assert_eq!((totals.forwarded, totals.dropped), (forwarded, dropped), "step {step}");
    }
    Ok(())
}

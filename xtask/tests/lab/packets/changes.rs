//! What packets see of a change.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use anyhow::Result;
use etherparse::Ipv4Header;
use xtask::lab::{Kind, SERVICE, frame};

use super::*;

fn to_port(kind: Kind, client_port: u16, port: u16) -> Vec<u8> {
    frame(kind, client(Family::V4, client_port), SERVICE.port(Family::V4, port), &[])
}

/// Each generation has backends of its own, 10.2.GENERATION.x, in every service.
fn generation(number: u8, services: u16) -> String {
    let backends: String = (1..=5).map(|n| format!("'10.2.{number}.{n}',")).collect();
    let one =
        |port| service(&format!("s{port}"), &format!("'192.0.2.10:{port}/udp'"), "ipip", &backends);
    (1..=services).map(|port| one(port) + "idle_timeout = { udp = '0s' }\n").collect()
}

#[test]
fn a_reload_switches_all_slots_of_all_services_at_once() -> Result<()> {
    const SERVICES: u16 = 20;
    const RELOADS: u8 = 30;
    let bench = Bench::new(&generation(0, SERVICES))?;
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        // A half-written table, or one service ahead of another, would show as a step back.
        let watcher = scope.spawn(|| {
            let (mut random, mut latest) = (fastrand::Rng::with_seed(1), 0);
            loop {
                let last = done.load(Ordering::SeqCst);
                // Some reloads need larger maps, and so bring a new program.
                let Ok(program) = bench.lab.balancer.attached_program(INTERFACE) else { continue };
                for _ in 0..10_000 {
                    let packet = to_port(Kind::Udp, random.u16(..), random.u16(1..=SERVICES));
                    let Outcome::Sent(out) = program.run(&packet)? else { bail!("lost") };
                    let seen = Ipv4Header::from_slice(&out[ETHERNET..])?.0.destination[2];
                    assert!(seen >= latest, "generation {seen} after {latest}");
                    latest = seen;
                }
                if last {
                    return Ok(latest);
                }
            }
        });
        let reloaded =
            (1..=RELOADS).try_for_each(|n| bench.turnout.reload(&file(&generation(n, SERVICES))));
        done.store(true, Ordering::SeqCst);
        assert_eq!(watcher.join().unwrap()?, RELOADS);
        reloaded
    })
}

#[test]
fn balancers_agree_whatever_their_order_and_history_but_not_across_seeds() -> Result<()> {
    let web = |backends: &str| {
        service("web", "'192.0.2.10:80/udp'", "ipip", backends) + "idle_timeout = { udp = '0s' }"
    };
    let choices = |bench: &Bench| -> Result<_> {
        let backends =
            (0..500).map(|port| Ok(bench.tunnelled(&to_port(Kind::Udp, port, 80))?.backend));
        Ok((
            backends.collect::<Result<Vec<_>>>()?,
            bench.turnout.service("web")?["table_digest"].clone(),
        ))
    };
    let first = Bench::new(&web("'10.2.0.1', { address = '10.2.0.2', weight = 10 }"))?;
    let scaled =
        web("{ address = '10.2.0.2', weight = 1000 }, { address = '10.2.0.1', weight = 100 }");
    let mut second = Bench::new(&web("'10.2.0.9', '10.2.0.2'"))?;
    second.reload(&scaled)?;
    assert_eq!(choices(&first)?, choices(&second)?);

    let lab = MinimalLab::new()?;
    lab.balancer.write("/run/lab/seed", "a secret\n")?;
    let seeded = choices(&Bench::in_lab(lab, &format!("hash_seed_file = 'seed'\n{scaled}"), "")?)?;
    assert!(seeded.0 != choices(&first)?.0 && seeded.1 != choices(&first)?.1);
    Ok(())
}

#[test]
fn the_program_follows_a_moving_slots_rules() -> Result<()> {
    let web = |backend| service("web", "'192.0.2.10:80'", "ipip", backend);
    let (old, new) = (IpAddr::from([10, 2, 0, 1]), IpAddr::from([10, 2, 0, 2]));
    let mut bench = Bench::new(&web("'10.2.0.1'"))?;
    bench.reload(&web("'10.2.0.2'"))?;
    let steps = [
        (1, Kind::Ack, old),
        (2, Kind::Syn, new),
        (2, Kind::Ack, new),
        (1, Kind::Fin, old),
        (1, Kind::Ack, old),
        (1, Kind::Syn, new),
        (1, Kind::Ack, new),
    ];
    for (port, kind, backend) in steps {
        assert_eq!(bench.tunnelled(&to_port(kind, port, 80))?.backend, backend, "{port} {kind:?}");
    }
    assert_eq!(bench.turnout.backend("web", "10.2.0.2")?["tracked_flows"], 2);

    // Flows that find no room stay on the old backend, and none changes its mind.
    let opened = (10..5000).map(|port| Ok(bench.tunnelled(&to_port(Kind::Syn, port, 80))?.backend));
    let opened: Vec<_> = opened.collect::<Result<_>>()?;
    for (port, backend) in (10..).zip(&opened) {
        assert_eq!(bench.tunnelled(&to_port(Kind::Ack, port, 80))?.backend, *backend);
    }
    assert_eq!(opened.iter().filter(|backend| **backend == new).count(), 1024 * 3 / 4 - 2);
    assert_eq!(bench.turnout.status()?["flow_table"]["entries"], 1024);
    Ok(())
}

/// The image outgrows what the verifier lets one map value hold, and is read page by page.
#[test]
fn the_most_slots_allowed_are_served() -> Result<()> {
    const SERVICES: u16 = 286;
    // The image holds equal tables once, and so many different ones fill its first page.
    let is_prime = |number: &u32| (2..1024).all(|divisor| !number.is_multiple_of(divisor));
    let sizes = Vec::from_iter((2..1 << 20).rev().filter(is_prime).take(140));
    // With these, a slot takes a byte.
    let idle =
        String::from_iter((100..116).map(|n| format!("{{ address = '10.2.0.{n}', weight = 0 }},")));
    let one = |port: u16, backend| {
        let listen = format!(
            "'192.0.2.10:{port}', '192.0.2.10:{port}/udp', '192.0.2.11:{0}0-{0}9'",
            port + 1
        );
        service(&format!("s{port}"), &listen, "ipip", &format!("{idle}{backend}"))
            + &format!("table_size = {}\n", sizes[usize::from(port) % sizes.len()])
    };
    let all = |last| {
        (1..SERVICES).map(|port| one(port, "'10.2.0.1'")).collect::<String>() + &one(SERVICES, last)
    };
    let mut bench = Bench::new(&all("'10.2.0.2'"))?;
    assert!(bench.program.image_pages()? > 1);
    bench.reload(&all("'10.2.0.3'"))?;

    let in_range = frame(Kind::Syn, client(Family::V4, 1), "192.0.2.11:2875".parse()?, &[]);
    let cases =
        [(to_port(Kind::Udp, 1, 1), 1), (to_port(Kind::Ack, 2, SERVICES), 2), (in_range, 3)];
    for (packet, backend) in cases {
        assert_eq!(bench.tunnelled(&packet)?.backend, IpAddr::from([10, 2, 0, backend]));
    }
    Ok(())
}

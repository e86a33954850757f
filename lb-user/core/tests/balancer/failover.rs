//! One backend at a time, and what a service does when it is down.

use std::net::IpAddr;

use lb_common::flow::Segment;
use lb_core::config::Protocol;

use crate::{
    pools::{backend, file},
    rig::{Rig, Tuple},
};

const FAILOVER: &str = "scheduler = 'failover'";
const THREE: [(u8, &str); 3] = [(1, "backup = true"), (2, ""), (3, "weight = 9")];

fn client(port: u16) -> Tuple {
    let (client, service) = (([198, 51, 100, 1], port).into(), ([192, 0, 2, 1], 80).into());
    Tuple { client, service, protocol: Protocol::Tcp }
}

fn primary(rig: &Rig) -> Option<IpAddr> {
    rig.balancer.services()[0].primary().map(|member| member.address)
}

#[test]
fn the_first_healthy_one_takes_over_and_keeps_its_place() {
    let file = file(&THREE, FAILOVER);
    let mut rig = Rig::new(&file);
    assert_eq!(primary(&rig), Some(backend(2)));
    for (changed, is_down, expected) in [
        (2, true, Some(3)),
        (2, false, Some(3)),
        (3, true, Some(2)),
        (2, true, Some(1)),
        (3, false, Some(1)),
        (3, true, Some(1)),
        (1, true, None),
        (3, false, Some(3)),
    ] {
        rig.set_down(backend(changed), is_down);
        assert_eq!(primary(&rig), expected.map(backend));
        rig.restart(&file);
        rig.reload(&format!("{file}\ndown_grace = '1h'"));
        assert_eq!(rig.send(client(1), Segment::Syn), expected.map(backend));
    }
}

#[test]
fn no_packet_reaches_any_but_the_primary() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::seeded(&file(&THREE, FAILOVER), seed);
        for _ in 0..40 {
            let (before, changed) = (primary(&rig), random.u8(1..=3));
            match random.u8(..3) {
                0 => rig.set_down(backend(changed), random.bool()),
                1 => rig.wait(random.u64(..20)),
                _ => {
                    let mut listed = THREE.to_vec();
                    listed.retain(|(number, _)| *number != changed);
                    random.shuffle(&mut listed);
                    rig.reload(&file(&listed, FAILOVER));
                }
            }
            let stays = |address| {
                let is_listed = rig.member(address).is_some_and(|member| !member.is_removed());
                is_listed && !rig.world.down.contains(&address)
            };
            assert!(!before.is_some_and(stays) || primary(&rig) == before, "seed {seed}");
            // More flows than the table holds.
            for port in 1..30 {
                let segment = if random.u8(..4) == 0 { Segment::Syn } else { Segment::Data };
                assert_eq!(rig.send(client(port), segment), primary(&rig), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_drained_primary_keeps_its_connections_until_it_has_a_successor() {
    let mut rig = Rig::new(&file(&[(1, ""), (2, "")], FAILOVER));
    rig.set_down(backend(2), true);
    rig.send(client(1), Segment::Syn);
    rig.set_drained(backend(1), true);
    assert_eq!(rig.send(client(1), Segment::Data), Some(backend(1)));
    assert_eq!(rig.send(client(2), Segment::Syn), None);
    rig.set_down(backend(2), false);
    assert_eq!(rig.send(client(1), Segment::Data), Some(backend(2)));
}

#[test]
fn only_a_change_to_failover_needs_force() {
    let mut rig = Rig::new(&file(&THREE, FAILOVER));
    rig.send(client(1), Segment::Syn);
    rig.reload(&file(&THREE, ""));
    assert_eq!(rig.send(client(1), Segment::Data), Some(backend(2)));
    assert!(rig.try_reload(&file(&THREE, FAILOVER), false).is_err());
}

#[test]
fn below_min_up_a_service_that_refuses_keeps_its_healthy_backends_connections() {
    for (when_down, takes_new) in [("spread", true), ("reject", false), ("drop", false)] {
        let keys = format!("min_up = 2\nwhen_down = '{when_down}'");
        let mut rig = Rig::new(&file(&[(1, ""), (2, "")], &keys));
        let held = (1..).map(client).find(|it| rig.send(*it, Segment::Syn) == Some(backend(1)));
        rig.set_down(backend(2), true);
        rig.wait(60);
        assert_eq!(rig.send(held.unwrap(), Segment::Data), Some(backend(1)));
        assert_eq!(rig.send(client(999), Segment::Syn).is_some(), takes_new);
    }
}

#[test]
fn a_service_whose_names_have_no_address_yet_has_no_backend() {
    for scheduler in
        "maglev ring modulo round-robin random least-conn two-choices failover".split(' ')
    {
        let listed = file(&[(1, "")], &format!("scheduler = '{scheduler}'"));
        let unknown = listed.replace("10.0.0.1", "web.example");
        let mut rig = Rig::new(&unknown);
        rig.restart(&unknown);
        assert_eq!(rig.send(client(1), Segment::Syn), None);
        rig.reload(&listed);
        assert_eq!(rig.send(client(1), Segment::Syn), Some(backend(1)));
    }
}

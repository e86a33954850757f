//! Who a client gets: by its address, by `sticky`, and as backups and slow starts have it.

use std::net::{IpAddr, SocketAddr};

use xtask::lab::{INTERFACE, Subnet, wait_until};

use super::*;
use crate::connections::rig::name;

direct_and_nat!(
    a_client_has_one_backend_on_any_port_and_balancer,
    a_sticky_client_keeps_its_backend_through_changes,
    backups_join_below_min_up,
);

/// Gives the client further addresses.
fn many_clients(rig: &Rig) -> Result<Vec<IpAddr>> {
    let addresses = (100..140).map(|number| IpAddr::from(Subnet::CLIENTS.host(number).v4));
    let lines = addresses.clone().map(|it| format!("address add {it}/24 dev {INTERFACE}\n"));
    rig.lab.client.write("/run/lab/addresses", String::from_iter(lines))?;
    rig.lab.client.run("ip -batch /run/lab/addresses")?;
    Ok(addresses.collect())
}

/// The backend of a new flow from each.
fn visit(rig: &Rig, clients: &[IpAddr], transport: Transport) -> Result<Vec<u8>> {
    let open = |client: &IpAddr| Conversation::open_from(transport, SocketAddr::new(*client, 0));
    rig.lab.client.enter(|| clients.iter().map(|client| Ok(open(client)?.backend())).collect())
}

fn a_client_has_one_backend_on_any_port_and_balancer(forward: &str) -> Result<()> {
    let mut seen = Vec::new();
    for _ in 0..2 {
        let rig = Rig::start(config(forward, "maglev", &[1; 3]).set("hash", "'client'"))?;
        let clients = many_clients(&rig)?;
        for transport in [Transport::Tcp, Transport::Tcp, Transport::Udp] {
            seen.push(visit(&rig, &clients, transport)?);
        }
    }
    assert!(seen.iter().all(|backends| *backends == seen[0]), "{seen:?}");
    assert!(!counts::<3>(&seen[0]).contains(&0));
    Ok(())
}

fn a_sticky_client_keeps_its_backend_through_changes(forward: &str) -> Result<()> {
    let mut rig =
        Rig::start(config(forward, "round-robin", &[1; 3]).without(3).set("sticky", "'1h'"))?;
    let clients = many_clients(&rig)?;
    let first = visit(&rig, &clients, Transport::Tcp)?;
    assert_eq!(counts(&first), [20, 20]);
    for scheduler in ["'least-conn'", "'modulo'"] {
        rig.reload(|config| config.weigh(3, 100).set("scheduler", scheduler))?;
        rig.restart()?;
        for transport in [Transport::Udp, Transport::Tcp] {
            assert_eq!(visit(&rig, &clients, transport)?, first, "{scheduler}, {transport:?}");
        }
    }
    rig.turn(1, false)?;
    let second = visit(&rig, &clients, Transport::Tcp)?;
    assert!(first.iter().zip(&second).all(|(old, new)| if *old == 1 {
        *new != 1
    } else {
        old == new
    }));
    rig.turn(1, true)?;
    assert_eq!(visit(&rig, &clients, Transport::Tcp)?, second);
    Ok(())
}

fn backups_join_below_min_up(forward: &str) -> Result<()> {
    let pool = config(forward, "least-conn", &[1; 4]).backend_keys(4, "backup = true");
    let mut rig = Rig::start(pool.set("min_up", 2))?;
    assert_eq!(rig.reached()?, [1, 2, 3]);
    for (failing, reached, state) in
        [(1, &[2, 3][..], "up"), (2, &[3, 4], "up"), (3, &[1, 2, 3, 4], "down")]
    {
        rig.turn(failing, false)?;
        assert_eq!((&*rig.reached()?, rig.service()?["state"].as_str()), (reached, Some(state)));
    }
    rig.turn(1, true)?;
    rig.turn(2, true)?;
    assert_eq!(rig.reached()?, [1, 2]);
    Ok(())
}

#[test]
fn a_returning_backend_grows_to_its_share() -> Result<()> {
    let mut rig = Rig::start(config("l2", "round-robin", &[1, 1]).set("slow_start", "'7d'"))?;
    assert_eq!(counts(&backends(&rig.open(Transport::Tcp, 10)?)), [5, 5]);
    rig.turn(2, false)?;
    rig.turn(2, true)?;
    assert_eq!(counts(&backends(&rig.open(Transport::Tcp, 66)?)), [64, 2]);
    assert!(rig.turnout.run("status")?.contains("takes 3.1% of its share"));
    rig.reload(|config| config.set("slow_start", "'2s'"))?;
    wait_until("it has grown", || Ok(rig.backend(2)?["portion"] == 1.0))?;
    assert_eq!(counts(&backends(&rig.open(Transport::Tcp, 10)?)), [5, 5]);
    Ok(())
}

#[test]
fn on_a_ring_only_the_changed_backends_clients_move_and_with_modulo_most() -> Result<()> {
    for (scheduler, is_consistent) in [("ring", true), ("modulo", false)] {
        let mut rig =
            Rig::start(config("l2", scheduler, &[1; 4]).without(4).set("hash", "'client'"))?;
        let clients = many_clients(&rig)?;
        let before = visit(&rig, &clients, Transport::Tcp)?;
        rig.reload(|config| config.weigh(4, 1))?;
        let after = visit(&rig, &clients, Transport::Tcp)?;
        let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).collect();
        assert_eq!(moved.iter().all(|(_, new)| **new == 4), is_consistent, "{moved:?}");
        assert_eq!(moved.len() < 20, is_consistent, "{} moved", moved.len());
        assert!(after.contains(&4), "{} has none", name(4));
    }
    Ok(())
}

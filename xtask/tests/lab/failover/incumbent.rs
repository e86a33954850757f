//! Whom `failover` sends to, and what becomes of the clients of the one before.

use anyhow::Result;
use serde_json::{Value, json};
use xtask::lab::{Family, SERVICE};

use super::{assert_refuses, wait_for_primary};
use crate::{
    checks::notify::events,
    connections::rig::{Config, PORT, Rig, SERVICE_NAME, Transport, all_talk, name},
    support::json::items,
};

fn config(forward: &str) -> Config {
    Config::new(3).set("forward", format!("'{forward}'")).set("scheduler", "'failover'")
}

/// In the status and on the wire.
fn expect_primary(rig: &Rig, primary: u8) -> Result<()> {
    wait_for_primary(&rig.turnout, SERVICE_NAME, Some(&name(primary)))?;
    let service = rig.service()?;
    for backend in items(&service["backends"]) {
        let is_primary = backend["name"] == name(primary);
        assert_eq!(backend["portion"], f64::from(u8::from(is_primary)), "{backend}");
        assert_eq!(backend["slots"] == service["table_size"], is_primary, "{service}");
    }
    assert_eq!(rig.reached()?, [primary]);
    Ok(())
}

#[test]
fn the_first_healthy_backend_takes_over_and_never_gives_back() -> Result<()> {
    let mut rig = Rig::start(config("l2"))?;
    expect_primary(&rig, 1)?;
    for (backend, healthy, primary) in
        [(1, false, 2), (1, true, 2), (3, false, 2), (3, true, 2), (2, false, 1), (1, false, 3)]
    {
        rig.turn(backend, healthy)?;
        expect_primary(&rig, primary)?;
    }
    rig.turn(2, true)?;
    for command in ["drain web-3", "enable web-3"] {
        rig.turnout.run(command)?;
        expect_primary(&rig, 2)?;
    }
    Ok(())
}

#[test]
fn the_incumbent_and_its_clients_outlast_restarts_and_reloads() -> Result<()> {
    let mut rig = Rig::start(config("full-nat").without(3))?;
    rig.turn(1, false)?;
    rig.turn(1, true)?;
    let held = rig.open(Transport::Tcp, 10)?;
    let changes: [fn(&mut Rig) -> Result<()>; 4] = [
        Rig::restart,
        |rig| rig.reload(|config| config.weigh(3, 100)),
        |rig| rig.reload(|config| config.rise(2)),
        Rig::restart,
    ];
    for change in changes {
        change(&mut rig)?;
        rig.wait_for_state(1, "up")?;
        expect_primary(&rig, 2)?;
        all_talk(&held)?;
    }
    rig.reload(|config| config.without(2))?;
    expect_primary(&rig, 1)?;
    held.iter().try_for_each(|connection| connection.wait_for_reset())
}

/// The old primary goes on serving, and has an hour's `down_grace`, so only the switch can end its
/// connections.
fn a_switch_resets_busy_and_idle_clients(forward: &str) -> Result<()> {
    let mut rig = Rig::start(config(forward))?;
    let (busy, idle) = (rig.open(Transport::Tcp, 6)?, rig.open(Transport::Tcp, 6)?);
    let flows = rig.open(Transport::Udp, 6)?;
    rig.turn(1, false)?;
    assert!(busy.iter().all(|connection| connection.ask().is_err()));
    idle.iter().try_for_each(|connection| connection.wait_for_reset())?;
    for flow in &flows {
        assert_eq!(flow.ask()?, 2);
    }

    // A drain is a switch too: two primaries must never take writes side by side.
    let idle = rig.open(Transport::Tcp, 6)?;
    rig.turnout.run("drain web-2")?;
    idle.iter().try_for_each(|connection| connection.wait_for_reset())?;
    expect_primary(&rig, 3)
}

#[test]
fn a_switch_resets_clients_with_full_nat() -> Result<()> {
    a_switch_resets_busy_and_idle_clients("full-nat")
}

#[test]
fn a_switch_resets_clients_with_ipip() -> Result<()> {
    a_switch_resets_busy_and_idle_clients("ipip")
}

#[test]
fn with_none_healthy_clients_are_reset_and_refused() -> Result<()> {
    for forward in ["l2", "full-nat"] {
        let mut rig = Rig::start(config(forward).without(3))?;
        let idle = rig.open(Transport::Tcp, 6)?;
        rig.turn(2, false)?;
        rig.turn(1, false)?;
        wait_for_primary(&rig.turnout, SERVICE_NAME, None)?;
        for family in Family::BOTH {
            assert_refuses(&rig.lab.client, SERVICE.port(family, PORT))?;
        }
        idle.iter().try_for_each(|connection| connection.wait_for_reset())?;
        rig.turn(2, true)?;
        expect_primary(&rig, 2)?;
    }
    Ok(())
}

#[test]
fn each_primary_is_logged_and_notified() -> Result<()> {
    let notify = r#"['sh', '-c', 'grep \"event\":\"primary\" >> /run/lab/events; true']"#;
    let mut rig = Rig::start(config("l2").without(3).top_level("notify", notify))?;
    rig.turn(1, false)?;
    rig.turn(2, false)?;
    rig.turn(1, true)?;

    let events = events(&rig.lab.balancer, "/run/lab/events", 4)?;
    let changes = events.iter().map(|event| json!([event["previous"], event["backend"]]));
    let expected = json!([[null, "web-1"], ["web-1", "web-2"], ["web-2", null], [null, "web-1"]]);
    assert_eq!(Value::from_iter(changes), expected);
    assert_eq!(events[1]["address"], "10.0.0.12");
    for event in &events {
        assert_eq!(event["service"], SERVICE_NAME);
        assert!(event["message"].as_str().is_some_and(|text| rig.turnout.log().contains(text)));
    }
    Ok(())
}

//! When a flow keeps its backend, and when it is meant to lose it.

use std::time::{Duration, Instant};

use anyhow::Result;
use xtask::lab::{Family, wait_until};

use super::rig::{Config, Conversation, Crowd, Rig, Transport, all_talk, split};
use crate::support::assert_refused;

#[test]
fn a_failed_check_moves_udp_at_once_and_spares_tcp() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).set("track", "'always'"))?;
    let connections = rig.open(Transport::Tcp, 40)?;
    let (moved, unmoved) = split(rig.open(Transport::Udp, 40)?, 1);
    for healthy in [false, true] {
        rig.turn(1, healthy)?;
        // Nor do they go back, now that they talk to web-2.
        for flow in &moved {
            assert_eq!(flow.ask()?, 2);
        }
        all_talk(connections.iter().chain(&unmoved))?;
    }
    Ok(())
}

#[test]
fn tcp_is_cut_once_down_grace_has_passed() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).set("down_grace", "'2s'"))?;
    let (doomed, spared) = split(rig.open(Transport::Tcp, 40)?, 1);
    let failed = Instant::now();
    rig.turn(1, false)?;
    wait_until("web-1 is cut", || Ok(doomed[0].talk().is_err()))?;
    assert!(failed.elapsed() >= Duration::from_millis(1900));
    assert!(doomed.iter().all(|connection| connection.talk().is_err()));
    all_talk(&spared)?;
    rig.wait_until_settled()
}

#[test]
fn a_udp_idle_timeout_of_zero_treats_each_datagram_alone() -> Result<()> {
    let rig = Rig::start(Config::new(2).set("idle_timeout", "{ udp = '0s' }"))?;
    let (flows, _) = split(rig.open(Transport::Udp, 40)?, 1);
    for (command, backend) in [("drain web-1", 2), ("enable web-1", 1)] {
        rig.turnout.run(command)?;
        for flow in &flows {
            assert_eq!(flow.ask()?, backend);
        }
        assert_eq!(rig.flows("")?, []);
    }
    Ok(())
}

#[test]
fn a_reused_source_port_is_a_new_connection() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).without(2))?;
    let connections = rig.open(Transport::Tcp, 40)?;
    rig.reload(|config| config.weigh(2, 1))?;
    all_talk(&connections)?;
    let on_moving_slots = rig.flows("")?;
    assert!(!on_moving_slots.is_empty());

    for old in connections {
        let (client, has_moved) = (old.client, on_moving_slots.contains(&old.as_flow()));
        old.reset()?;
        let family = Family::of(client.ip());
        let mut reopened = None;
        // A child that another thread has just forked keeps the old socket open for a moment.
        wait_until("the port is free", || {
            let open = || Conversation::open(Transport::Tcp, family, client.port());
            reopened = rig.lab.client.enter(open).ok();
            Ok(reopened.is_some())
        })?;
        assert_eq!(reopened.as_ref().map(Conversation::backend), Some(1 + u8::from(has_moved)));
        all_talk(&reopened)?;
    }
    Ok(())
}

#[test]
fn track_can_be_switched_under_live_connections() -> Result<()> {
    let mut rig = Rig::start(Config::new(3).short_idle_timeout().without(3))?;
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    assert_eq!(rig.flows("")?, []);

    rig.reload(|config| config.set("track", "'always'"))?;
    crowd.wait_for_round()?;
    assert!(rig.count("tracked_flows")? >= 100);
    rig.reload(|config| config.weigh(3, 2))?;
    rig.wait_until_nothing_moves()?;

    // Some are now where only their entries say, and others on slots that start to move.
    rig.turnout.run("drain web-1")?;
    rig.reload(|config| config.set("track", "'on-change'"))?;
    rig.wait_until_nothing_moves()?;
    crowd.finish()?.assert_unbroken();
    rig.wait_until_settled()
}

#[test]
fn changes_that_give_flows_other_slots_need_force() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    rig.lab.balancer.write("/run/lab/seed", "another seed")?;
    let resize: fn(Config) -> Config = |config| config.set("table_size", 1021);
    let reseed: fn(Config) -> Config = |config| config.top_level("hash_seed_file", "'seed'");

    for (change, key, by_reload) in [(resize, "table_size", true), (reseed, "seed", false)] {
        let (connections, before) = (rig.open(Transport::Tcp, 40)?, rig.config.clone());
        rig.edit(change)?;
        assert_eq!(rig.json("plan")?["needs_force"], true);
        assert_refused(&rig.turnout.try_run("reload")?, &["echo", key, "--force"]);
        rig.turnout.kill();
        let run = format!("run {}", rig.turnout.file());
        assert_refused(&rig.turnout.try_run(&run)?, &["echo", key, "--force"]);
        all_talk(&connections)?;

        if by_reload {
            rig.edit(|_| before)?;
            rig.turnout.start()?;
            rig.edit(change)?;
            rig.turnout.run("reload --force")?;
        } else {
            rig.turnout.start_with("--force")?;
        }
        assert!(connections.iter().any(|connection| connection.talk().is_err()));
        assert_eq!(rig.reached()?, [1, 2, 3]);
    }
    Ok(())
}

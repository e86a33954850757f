//! Forwarding outlives the controller, and the next one carries on where it left off.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{Signal, wait_until};

use super::rig::{
    Config, Crowd, Rig, Transport, all_talk, outwait_short_idle_timeout, pinned, split,
};

/// Numbered datagrams with hardly a pause, on slots of which some are moving.
fn stream(rig: &Rig) -> Result<Crowd> {
    let stream = Crowd::start(rig, Transport::Udp, 20, Duration::from_micros(100))?;
    rig.turnout.run("drain web-1")?;
    stream.wait_for_round()?;
    Ok(stream)
}

#[test]
fn no_datagram_is_lost_while_the_controller_stops_and_starts() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    let stream = stream(&rig)?;
    for signal in [Signal::SIGKILL, Signal::SIGTERM, Signal::SIGKILL] {
        rig.turnout.signal(signal)?;
        rig.turnout.finish()?;
        stream.wait_for_round()?;
        rig.turnout.start()?;
    }
    stream.finish()?.assert_unbroken();
    Ok(())
}

#[test]
fn an_upgrade_replaces_the_program_through_the_link_and_loses_no_datagram() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    let balancer = rig.lab.balancer.clone();
    let stream = stream(&rig)?;
    let (link, program) = pinned::link_and_program(&balancer)?;

    balancer.run("install /run/lab/bin/turnout /run/lab/next-release")?;
    balancer.run("ln --symbolic --force /run/lab/next-release /run/lab/bin/turnout")?;
    rig.restart()?;

    let (link_after, program_after) = pinned::link_and_program(&balancer)?;
    assert_eq!(link_after, link);
    assert_ne!(program_after, program);
    stream.finish()?.assert_unbroken();
    Ok(())
}

#[test]
fn health_drains_slots_flows_and_counters_are_adopted() -> Result<()> {
    let mut rig = Rig::start(Config::new(4))?;
    let connections = rig.open(Transport::Tcp, 100)?;
    rig.turn(1, false)?;
    // From here on, only memory can say that web-1 is down.
    rig.reload(|config| config.rise(1000).without(3))?;
    rig.set_health(1, true)?;
    rig.turnout.run("drain web-2")?;
    all_talk(&connections)?;
    let flows = rig.flows("")?;
    assert!(!flows.is_empty());

    // The last acknowledgements come a little later, and are counted too.
    let (mut before, mut since) = (Value::Null, Instant::now());
    let status = |rig: &Rig| {
        let mut status = rig.turnout.status()?;
        // The answers to checks never rest.
        for counter in ["passed", "received"] {
            status["packets"][counter].take();
        }
        anyhow::Ok(status)
    };
    wait_until("the counters rest", || {
        let status = status(&rig)?;
        if status != before {
            (before, since) = (status, Instant::now());
        }
        Ok(since.elapsed() > Duration::from_secs(1))
    })?;
    rig.restart()?;

    assert_eq!(status(&rig)?, before);
    assert_eq!(rig.flows("")?, flows);
    for (backend, state) in (1..).zip(["down", "draining", "draining", "up"]) {
        assert_eq!(rig.backend(backend)?["state"], state);
    }
    assert_eq!(rig.reached()?, [4]);
    all_talk(&connections)
}

#[test]
fn clocks_run_on_while_no_controller_does() -> Result<()> {
    let mut rig = Rig::start(Config::new(3).short_idle_timeout())?;
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    rig.turnout.run("drain web-1")?;
    rig.turnout.kill();
    outwait_short_idle_timeout();
    rig.turnout.start()?;

    let service = rig.service()?;
    assert_eq!(service["moving_slots"], 0);
    assert_ne!(service["held_slots"], 0);
    crowd.finish()?.assert_unbroken();
    rig.wait_until_settled()
}

#[test]
fn a_backend_that_recovered_while_no_controller_ran_is_not_cut() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).set("down_grace", "'4s'").rise(10))?;
    let (on_first, _) = split(rig.open(Transport::Tcp, 40)?, 1);
    rig.turn(1, false)?;
    rig.turnout.kill();
    let latecomers = rig.open(Transport::Tcp, 40)?;
    all_talk(&on_first)?;
    rig.set_health(1, true)?;
    thread::sleep(Duration::from_millis(4200));

    rig.turnout.start()?;
    all_talk(&on_first)?;
    rig.wait_for_state(1, "up")?;
    all_talk(on_first.iter().chain(&latecomers))
}

#[test]
fn drains_outlast_a_reboot() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    rig.turnout.run("drain web-1 web-2")?;
    rig.turnout.run("enable web-2")?;

    rig.turnout.cut_power()?;
    rig.turnout.start()?;

    assert_eq!(rig.backend(1)?["state"], "drained");
    assert_eq!(rig.reached()?, [2, 3]);
    rig.turnout.run("enable web-1")?;
    assert_eq!(rig.reached()?, [1, 2, 3]);
    Ok(())
}

//! `drain`, `enable`, and backends that leave the file.

use std::time::{Duration, Instant};

use anyhow::Result;
use xtask::lab::wait_until;

use super::rig::{Background, Config, Crowd, Rig, Transport, all_talk, split};
use crate::support::{assert_refused, json::items};

#[test]
fn a_drained_backend_keeps_its_connections_and_gets_no_new_ones() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    let mut connections = rig.open(Transport::Tcp, 60)?;
    assert_eq!(rig.turnout.run("drain web-1 10.0.0.12")?.lines().count(), 2);
    assert_eq!(rig.reached()?, [3]);
    all_talk(&connections)?;

    rig.reload(|config| config.weigh(1, 2))?;
    assert_eq!(rig.backend(1)?["state"], "draining");
    connections.extend(rig.open(Transport::Tcp, 60)?);

    assert_eq!(rig.turnout.run("enable 10.0.0.11")?.trim(), "echo: web-1 is up");
    assert_eq!(rig.reached()?, [1, 3]);
    all_talk(&connections)
}

#[test]
fn draining_every_backend_warns_and_keeps_their_connections() -> Result<()> {
    let rig = Rig::start(Config::new(2))?;
    let connections = rig.open(Transport::Tcp, 20)?;
    let output = rig.turnout.try_run("drain web-1 web-2")?;
    assert_eq!(output.code, Some(0));
    assert!(output.stderr.contains("no backend that takes new flows"), "{output:?}");
    all_talk(&connections)
}

#[test]
fn a_drain_covers_all_services_unless_one_is_named() -> Result<()> {
    let rig = Rig::start(Config::new(2).other_services(1, 7))?;
    let in_rotation = |backend| -> Result<[bool; 2]> {
        let [echo, other] =
            ["echo", "other-0"].map(|service| rig.turnout.backend(service, backend));
        Ok([echo?["slots"] != 0, other?["slots"] != 0])
    };
    rig.turnout.run("drain web-1 --service other-0")?;
    assert_eq!(in_rotation("web-1")?, [true, false]);
    assert_eq!(items(&rig.json("drain web-1")?).count(), 2);
    assert_eq!(in_rotation("web-1")?, [false, false]);
    rig.turnout.run("enable web-1 --service other-0")?;
    assert_eq!(in_rotation("web-1")?, [false, true]);

    for command in ["drain", "enable"] {
        let unknown = rig.turnout.try_run(&format!("{command} web-2 web-1 web-9"))?;
        assert_refused(&unknown, &["\"web-9\"", "web-1", "web-2"]);
        let unknown = rig.turnout.try_run(&format!("{command} web-2 --service mail"))?;
        assert_refused(&unknown, &["\"mail\"", "echo", "other-0"]);
        assert_eq!([in_rotation("web-1")?, in_rotation("web-2")?], [[false, true], [true, true]]);
    }
    Ok(())
}

#[test]
fn drain_waits_for_silence_or_gives_up() -> Result<()> {
    let rig = Rig::start(Config::new(2))?;
    let (on_first, _) = split(rig.open(Transport::Tcp, 40)?, 1);
    let pause = Duration::from_millis(20);
    let talking = Background::start(&rig.lab.client, pause, on_first, |all| all_talk(&*all));

    // Longer than --idle, so that only the packets can explain it.
    let gave_up = rig.turnout.try_run("drain web-1 --wait --idle 2s --timeout 3s")?;
    assert_refused(&gave_up, &["after 3s", "web-1", "still getting packets"]);
    assert_eq!(rig.backend(1)?["state"], "draining");

    let waiting = rig.turnout.spawn("drain web-1 --wait --idle 2s")?;
    let (stopped, silent) = (Instant::now(), talking.stop()?);
    assert_eq!(waiting.finish()?.code, Some(0));
    assert!(stopped.elapsed() >= Duration::from_secs(1));
    all_talk(&silent)
}

#[test]
fn enable_waits_for_the_check_or_gives_up() -> Result<()> {
    let mut rig = Rig::start(Config::new(2))?;
    rig.turnout.run("drain web-1")?;
    rig.turn(1, false)?;
    let gave_up = rig.turnout.try_run("enable web-1 --wait --timeout 300ms")?;
    assert_refused(&gave_up, &["web-1", "not up"]);

    let waiting = rig.turnout.spawn("enable web-1 --wait")?;
    rig.set_health(1, true)?;
    assert_eq!(waiting.finish()?.stdout.trim(), "echo: web-1 is up");
    Ok(())
}

#[test]
fn a_removed_backend_drains_and_then_disappears() -> Result<()> {
    let mut rig = Rig::start(Config::new(3).short_idle_timeout())?;
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    rig.reload(|config| config.without(1))?;
    rig.turnout.run("drain web-2")?;
    rig.wait_until_nothing_moves()?;
    let removed = rig.backend(1)?;
    assert!(removed["state"] == "draining" && removed["removed"] == true, "{removed}");
    assert_eq!(rig.reached()?, [3]);
    crowd.finish()?.assert_unbroken();

    rig.wait_for_state(2, "drained")?;
    wait_until("web-1 is gone", || Ok(items(&rig.service()?["backends"]).count() == 2))?;
    rig.wait_until_settled()
}

#[test]
fn drain_timeout_cuts_tcp_and_moves_udp() -> Result<()> {
    let mut rig = Rig::start(Config::new(2))?;
    let (doomed, spared) = split(rig.open(Transport::Tcp, 40)?, 1);
    let (moved, unmoved) = split(rig.open(Transport::Udp, 40)?, 1);
    rig.turnout.run("drain web-1")?;
    all_talk(doomed.iter().chain(&moved))?;

    rig.reload(|config| config.set("drain_timeout", "'1s'"))?;
    wait_until("a busy UDP flow leaves web-1", || Ok(moved[0].ask()? == 2))?;
    for flow in &moved {
        assert_eq!(flow.ask()?, 2);
    }
    assert!(doomed.iter().all(|connection| connection.talk().is_err()));
    all_talk(spared.iter().chain(&unmoved))?;
    rig.wait_for_state(1, "drained")?;
    rig.wait_until_settled()
}

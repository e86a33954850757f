//! What clients meet while every backend fails its check. The backends go on serving.

use std::{io::ErrorKind, net::SocketAddr, time::Duration};

use anyhow::Result;
use xtask::lab::{Family, SERVICE, wait_until};

use super::{assert_refuses, connect};
use crate::{
    connections::rig::{Config, PORT, Rig, SERVICE_NAME, Transport},
    schedulers::direct_and_nat,
    support::counters::drops,
};

direct_and_nat!(by_default_all_are_tried, reject_answers_at_once, drop_answers_nothing);

fn all_down(forward: &str, config: Config) -> Result<Rig> {
    let mut rig = Rig::start(config.set("forward", format!("'{forward}'")))?;
    rig.turn(1, false)?;
    rig.turn(2, false)?;
    assert_eq!(rig.service()?["state"], "down");
    Ok(rig)
}

fn no_backend(rig: &Rig) -> Result<u64> {
    drops(&rig.turnout, SERVICE_NAME, "no_backend")
}

/// Why a datagram gets no answer, if it gets none.
fn ask(rig: &Rig, service: SocketAddr) -> Result<Result<(), ErrorKind>> {
    let socket = rig.lab.client.connect_udp(service)?;
    // An ICMP error needs no process to run, so it is quick even on a busy machine.
    socket.set_read_timeout(Some(Duration::from_millis(300)))?;
    socket.send(b"12345678")?;
    Ok(socket.recv(&mut [0; 9]).map(drop).map_err(|error| error.kind()))
}

/// Each try fails so and is counted, until a backend returns.
fn expect_failures(mut rig: Rig, tcp: ErrorKind, udp: ErrorKind) -> Result<()> {
    for service in Family::BOTH.map(|family| SERVICE.port(family, PORT)) {
        let before = no_backend(&rig)?;
        assert_eq!(connect(&rig.lab.client, service)?, Err(tcp), "{service}");
        assert_eq!(ask(&rig, service)?, Err(udp), "{service}/udp");
        wait_until("both are counted", || Ok(no_backend(&rig)? >= before + 2))?;
    }
    let counted = no_backend(&rig)?;
    rig.turn(2, true)?;
    assert_eq!(rig.reached()?, [2]);
    assert!(rig.open(Transport::Udp, 10)?.iter().all(|flow| flow.backend() == 2));
    assert_eq!(no_backend(&rig)?, counted);
    Ok(())
}

fn by_default_all_are_tried(forward: &str) -> Result<()> {
    let mut rig = all_down(forward, Config::new(2))?;
    assert_eq!(rig.reached()?, [1, 2]);
    assert_eq!(no_backend(&rig)?, 0);

    rig.reload(|config| config.set("when_down", "'reject'"))?;
    assert_refuses(&rig.lab.client, SERVICE.port(Family::V4, PORT))?;
    rig.reload(|config| config.set("when_down", "'spread'"))?;
    assert_eq!(rig.reached()?, [1, 2]);
    rig.turn(2, true)?;
    assert_eq!(rig.reached()?, [2]);
    Ok(())
}

fn reject_answers_at_once(forward: &str) -> Result<()> {
    let rig = all_down(forward, Config::new(2).set("when_down", "'reject'"))?;
    expect_failures(rig, ErrorKind::ConnectionRefused, ErrorKind::ConnectionRefused)
}

fn drop_answers_nothing(forward: &str) -> Result<()> {
    let rig = all_down(forward, Config::new(2).set("when_down", "'drop'"))?;
    expect_failures(rig, ErrorKind::TimedOut, ErrorKind::WouldBlock)
}

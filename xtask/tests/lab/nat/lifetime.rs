//! Translations outlast the controller, and a client hears at once when its own has ended.
//!
//! `client -- router -- balancer, web-1...`

use std::{
    io::{ErrorKind, Read},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use xtask::lab::{SERVICE, WEB_ROOT, wait_until};

use super::{
    client::{Connection, all_answer, short_connections},
    site::{Site, in_every_mode},
};
use crate::{
    connections::rig::pinned,
    support::{counters::drops, json::items, modes::Mode},
};

in_every_mode!(a_cut_resets_idle_and_downloading_clients);

/// Reads on, without sending any data, until a reset comes.
fn wait_for_reset(connection: &Connection) -> Result<()> {
    connection.0.set_nonblocking(true)?;
    let mut buffer = vec![0; 1 << 20];
    wait_until("the client is reset", || match (&connection.0).read(&mut buffer) {
        Ok(0) => bail!("the connection ended as if all were well"),
        Err(error) if error.kind() != ErrorKind::WouldBlock => {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
            Ok(true)
        }
        _ => Ok(false),
    })
}

/// The start of a download that would never end.
fn download(site: &Site) -> Result<Connection> {
    let file = format!("{WEB_ROOT}/files/endless");
    site.nodes[0].write(&file, "")?;
    site.nodes[0].run(&format!("truncate --size 100G {file}"))?;
    let connection = site.client.enter(|| Connection::open(None, site.mode.web()))?;
    connection.send("/files/endless", "close")?;
    (&connection.0).read_exact(&mut vec![0; 1 << 20])?;
    Ok(connection)
}

fn a_cut_resets_idle_and_downloading_clients(mode: Mode) -> Result<()> {
    let site = Site::new(mode, 2)?;
    let turnout = site.start("", "drain_timeout = '1s'")?;
    turnout.run(&format!("drain {}", site.backend(1)))?;
    let mut doomed = Connection::hold(&site.client, mode.web(), 10)?;
    doomed.push(download(&site)?);

    turnout.run(&format!("enable {}", site.backend(1)))?;
    turnout.run(&format!("drain {}", site.backend(0)))?;
    let spared = Connection::hold(&site.client, mode.web(), 10)?;
    doomed.iter().rev().try_for_each(wait_for_reset)?;
    all_answer(&spared)
}

#[test]
fn clients_of_a_backend_that_vanishes_are_reset() -> Result<()> {
    let site = Site::new(Mode::FULL_4, 2)?;
    let keys = "down_grace = '0s'\ncheck = { type = 'tcp', interval = '100ms', fall = 2 }";
    let turnout = site.start("", keys)?;
    turnout.run(&format!("drain {}", site.backend(1)))?;
    let mut doomed = Connection::hold(&site.client, site.mode.web(), 10)?;
    doomed.push(download(&site)?);
    turnout.run(&format!("enable {}", site.backend(1)))?;

    site.nodes[0].run("ip link set lan0 down")?;
    doomed.iter().rev().try_for_each(wait_for_reset)
}

#[test]
fn idle_clients_and_stalled_downloads_are_reset_when_they_expire() -> Result<()> {
    let site = Site::new(Mode::FULL_4, 1)?;
    // The larger the table, the longer the controller rests between sweeps.
    let _turnout = site.start("max_flows = 1024", "idle_timeout = '2s'")?;
    let (idle, stalled) = (Connection::hold(&site.client, site.mode.web(), 10)?, download(&site)?);
    idle.iter().try_for_each(wait_for_reset)?;
    // Reading would keep it alive. The backend's window probes soon come too seldom to.
    wait_until("the download is reset", || {
        Ok(stalled.0.take_error()?.is_some_and(|error| error.kind() == ErrorKind::ConnectionReset))
    })
}

#[test]
fn without_a_controller_an_expired_client_is_reset_when_it_speaks() -> Result<()> {
    let site = Site::new(Mode::FULL_6, 1)?;
    let mut turnout = site.start("", "idle_timeout = '2s'")?;
    turnout.kill();
    let held = Connection::hold(&site.client, site.mode.web(), 1)?;
    thread::sleep(Duration::from_secs(5));

    held[0].send("/", "close")?;
    wait_for_reset(&held[0])?;
    turnout.start()?;
    assert_ne!(drops(&turnout, "web", "no_flow")?, 0);
    Ok(())
}

#[test]
fn translations_outlast_a_kill_an_upgrade_and_a_larger_table() -> Result<()> {
    for mode in [Mode::FULL_6_TO_4, Mode::DNAT_4] {
        let site = Site::new(mode, 2)?;
        let udp = SERVICE.port(mode.service, 53);
        let _udp_server = site.nodes[0].serve_udp(site.nodes[0].address.port(mode.backends, 53))?;
        let udp_service = mode.table("udp", &[format!("{udp}/udp")], &site.nodes[..1], &[53]);
        let mut turnout = site.start("max_flows = 8192", &udp_service)?;
        let mut held = Vec::new();
        let mut carry_on = || {
            short_connections(&site.client, None, mode.web(), 100)?;
            held.extend(Connection::hold(&site.client, mode.web(), 25)?);
            assert_eq!(site.client.ask_udp(udp)?, "web-1");
            all_answer(&held)
        };
        carry_on()?;

        turnout.kill();
        carry_on()?;

        let (_, program) = pinned::link_and_program(&site.balancer)?;
        turnout.start()?;
        assert_ne!(pinned::link_and_program(&site.balancer)?.1, program);
        carry_on()?;

        turnout.reload(&site.config("max_flows = 65536", mode.web(), &udp_service))?;
        carry_on()?;

        let listed = turnout.json("flows --service web --limit 10000")?;
        let open = items(&listed["flows"]).filter(|flow| flow["state"] == "open");
        assert_eq!(open.count(), held.len());
    }
    Ok(())
}

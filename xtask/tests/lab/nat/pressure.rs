//! Established connections are safe when the table or the ports run short.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::{Family, SERVICE, Turnout, wait_until};

use super::{
    client::{Connection, all_answer, short_connections},
    site::{Site, leave_few_ports},
};
use crate::{
    connections::rig::{Flood, PORT},
    support::{
        counters::{drops, kernel_counter},
        modes::Mode,
    },
};

#[test]
fn idle_connections_outlast_many_times_the_table_of_new_ones() -> Result<()> {
    for mode in [Mode::FULL_4, Mode::DNAT_6] {
        let site = Site::new(mode, 1)?;
        let turnout = site.start("max_flows = 1024", "")?;
        let idle = Connection::hold(&site.client, mode.web(), 50)?;
        short_connections(&site.client, None, mode.web(), 5000)?;
        all_answer(&idle)?;
        assert_eq!(drops(&turnout, "web", "table_full")?, 0);
    }
    Ok(())
}

#[test]
fn a_flood_that_fills_the_table_keeps_nobody_out() -> Result<()> {
    withstands_a_flood(&Site::new(Mode::FULL_4, 1)?, "max_flows = 1024")?;
    withstands_a_flood(&Site::new(Mode::DNAT_4, 1)?, "max_flows = 1024")
}

#[test]
fn a_flood_that_takes_every_port_keeps_nobody_out() -> Result<()> {
    let site = Site::new(Mode::FULL_4, 1)?;
    leave_few_ports(&site.balancer)?;
    withstands_a_flood(&site, "")?;
    // The backend held half-open connections on those ports, and they delayed nobody.
    assert_ne!(kernel_counter(&site.nodes[0], "TcpExtEmbryonicRsts")?, 0);
    assert_eq!(kernel_counter(&site.client, "TcpExtTCPSynRetrans")?, 0);
    Ok(())
}

fn withstands_a_flood(site: &Site, top_level: &str) -> Result<()> {
    const PACKETS: usize = 20_000;
    let web = SERVICE.port(Family::V4, PORT);
    let turnout = Turnout::started(&site.balancer, &site.config(top_level, web, ""))?;
    let (idle, busy) =
        (Connection::hold(&site.client, web, 40)?, Connection::hold(&site.client, web, 10)?);

    let flood = Flood::start(site, Family::V4)?;
    // nginx closes a connection after 1,000 requests.
    for _ in 0..900 {
        let sent = flood.state().packets;
        if sent >= PACKETS {
            break;
        }
        short_connections(&site.client, None, web, 2)?;
        all_answer(&busy)?;
        wait_until("the flood goes on", || Ok(flood.state().packets > sent))?;
    }
    assert!(flood.stop()?.packets >= PACKETS);

    all_answer(&idle)?;
    short_connections(&site.client, None, web, 50)?;
    // Half of the flood is ACKs.
    assert!(drops(&turnout, "web", "no_flow")? > PACKETS as u64 / 4);
    Ok(())
}

//! A service for each pair of inner and outer family, all on a lab's first backend.

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{Family, Lab, Process, SERVICE};

use super::{Transfer, farm::service};

/// The service's port tells the family of the backend's address.
const PORTS: [(Family, u16); 2] = [(Family::V4, 84), (Family::V6, 86)];

fn listens() -> impl Iterator<Item = (SocketAddr, Family)> {
    PORTS
        .into_iter()
        .flat_map(|(outer, port)| Family::BOTH.map(|it| (SERVICE.port(it, port), outer)))
}

pub fn serve(lab: &Lab) -> Result<Process> {
    lab.backends[0].start_nginx_on(&PORTS.map(|(_, port)| port))
}

pub fn config(lab: &Lab, xdp: &str, forward: &str) -> String {
    let mut config = format!("interface = 'lan0'\nxdp = '{xdp}'\n");
    for (number, (web, outer)) in listens().enumerate() {
        config += &service(&format!("s{number}"), &web.to_string(), forward, &lab.backends, outer);
        config += "check = 'none'\n";
    }
    config
}

/// A file of this length goes up to each service, and comes down again.
pub fn transfer(lab: &Lab, length: usize) -> Result<()> {
    for (web, _) in listens() {
        Transfer { client: &lab.client, server: &lab.backends[0], web, bytes: length }
            .both_ways()?;
    }
    Ok(())
}

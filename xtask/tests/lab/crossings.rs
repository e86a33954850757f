//! A service for each pair of inner and outer family, all on a lab's first backend.

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{Family, Lab, Process, SERVICE, WEB_ROOT};

use crate::farm::service;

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

/// A new file of this length goes up to each service, and comes down again.
pub fn transfer(lab: &Lab, length: usize) -> Result<()> {
    let mut file = vec![0; length];
    for (web, outer) in listens() {
        fastrand::fill(&mut file);
        lab.client.write("/run/lab/up", &file)?;
        let url = format!("http://{web}/files/big");
        lab.client.curl(&format!("--upload-file /run/lab/up {url} --output /run/lab/answer"))?;
        let stored = lab.backends[0].read(format!("{WEB_ROOT}/files/big"))?;
        assert!(stored == file, "the upload to {web} over {outer:?} differs");
        lab.client.curl(&format!("--output /run/lab/down {url}"))?;
        assert!(lab.client.read("/run/lab/down")? == file, "the download from {web} differs");
    }
    Ok(())
}

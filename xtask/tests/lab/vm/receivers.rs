//! The kernel's own tunnel devices take what the balancer sends.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Turnout};

use crate::farm::service;

/// Each device's type, and the family of its outer header.
const IPIP_DEVICES: [(&str, Family); 3] =
    [("ipip", Family::V4), ("sit", Family::V4), ("ip6tnl mode any", Family::V6)];

#[test]
fn ipip() -> Result<()> {
    devices_receive(&Lab::new(1)?, "ipip", &IPIP_DEVICES)
}

fn devices_receive(lab: &Lab, forward: &str, devices: &[(&str, Family)]) -> Result<()> {
    let backend = &lab.backends[0];
    // Without `--from`, which leaves the tunnels to the kernel.
    let (v4, v6) = (SERVICE.v4, SERVICE.v6);
    backend.run(&format!("turnout backend --interface lan0 --address {v4} {v6}"))?;
    for (number, &(kind, outer)) in devices.iter().enumerate() {
        let (local, remote) = (backend.address.of(outer), lab.balancer.address.of(outer));
        backend
            .run(&format!("ip link add t{number} up type {kind} local {local} remote {remote}"))?;
    }
    let _nginx = backend.start_nginx_on(&[84, 86])?;

    let paths = [(Family::V4, 84), (Family::V6, 86)]
        .map(|(outer, port)| Family::BOTH.map(|inner| (outer, SERVICE.port(inner, port))));
    let mut config = String::from("interface = 'lan0'\n");
    for (number, (outer, web)) in paths.concat().into_iter().enumerate() {
        config += &service(&format!("s{number}"), &web.to_string(), forward, &lab.backends, outer);
        config += "check = 'none'\n";
    }
    let _turnout = Turnout::started(&lab.balancer, &config)?;

    // Full-sized packets too, for which the client must be told to send less.
    let file = vec![7; 100_000];
    lab.client.write("/run/lab/up", &file)?;
    for (outer, web) in paths.concat() {
        let url = format!("http://{web}/files/{}", web.port());
        lab.client.curl(&format!("--upload-file /run/lab/up {url}"))?;
        assert!(lab.client.curl(&url)?.as_bytes() == file, "{web} in {outer:?}");
    }
    Ok(())
}

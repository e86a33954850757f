//! The kernel's own tunnel devices take what the balancer sends.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Turnout};

use crate::{backend::uploads::merged_segments_arrive, support::crossings};

/// Each device's type, and the family of its outer header.
const IPIP_DEVICES: [(&str, Family); 3] =
    [("ipip", Family::V4), ("sit", Family::V4), ("ip6tnl mode any", Family::V6)];

#[test]
fn ipip() -> Result<()> {
    devices_receive(&Lab::new(1)?, "ipip", &IPIP_DEVICES)
}

/// The socket takes the UDP header off, and leaves the rest to the devices.
#[test]
fn gue() -> Result<()> {
    devices_receive(&lab_with_fou_sockets()?, "gue", &IPIP_DEVICES)
}

#[test]
fn gre() -> Result<()> {
    devices_receive(&Lab::new(1)?, "gre", &[("gre", Family::V4), ("ip6gre", Family::V6)])
}

#[test]
fn turnout_backend_unwraps_what_fou_merged() -> Result<()> {
    merged_segments_arrive(&lab_with_fou_sockets()?, "gue")
}

fn lab_with_fou_sockets() -> Result<Lab> {
    let lab = Lab::new(1)?;
    for family in ["", "-6"] {
        lab.backends[0].run(&format!("ip fou add port 6080 gue {family}"))?;
    }
    Ok(lab)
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
    let _nginx = crossings::serve(lab)?;
    let _turnout = Turnout::started(&lab.balancer, &crossings::config(lab, "native", forward))?;
    crossings::transfer(lab, 100_000)
}

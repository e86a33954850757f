//! Bonds as interfaces, and below them. See [`super::trunk`] for the network.

use anyhow::Result;
use xtask::lab::{
    Family::{V4, V6},
    SERVICE, Subnet, Turnout, wait_until,
};

use super::trunk::{Site, on_port};
use crate::{
    links::{carries_a_file, is_on, wait_for_service},
    support::farm::WEB,
};

const PORTS: [&str; 2] = ["port0", "port1"];
/// With no switch between them, both ends must prefer the same port.
pub const ACTIVE_BACKUP: &str = "mode active-backup primary port0";

/// `bond0` at both ends of two cables.
pub fn bonded(options: &str, routers_options: &str) -> Result<Site> {
    let site = Site::new(0)?;
    PORTS.iter().try_for_each(|port| site.add_cable(port))?;
    for (node, options) in [(&site.lab.balancer, options), (&site.lab.router, routers_options)] {
        node.run(&format!("ip link add bond0 up type bond miimon 100 {options}"))?;
        for port in PORTS {
            node.run(&format!("ip link set {port} down"))?;
            node.run(&format!("ip link set {port} master bond0"))?;
        }
    }
    Ok(site)
}

/// Starts with `l2` and `full-nat`, and expects that mode on that device.
fn start(site: &Site, interface: &str, expected: [&str; 2]) -> Result<Turnout> {
    let backends = &site.lab.backends;
    let services = on_port(80, V4, "l2", backends) + &on_port(81, V6, "full-nat", backends);
    let turnout =
        Turnout::started(&site.lab.balancer, &format!("interface = '{interface}'\n{services}"))?;
    let status = turnout.status()?["interfaces"][0].take();
    assert_eq!([&status["xdp"], &status["attached_to"]], expected);
    works(site).map(|()| turnout)
}

fn works(site: &Site) -> Result<()> {
    for web in [WEB, SERVICE.port(V6, 81)] {
        wait_for_service(&site.lab.client, web)?;
        carries_a_file(&site.lab.client, web)?;
    }
    Ok(())
}

#[test]
fn active_backup_survives_a_failover() -> Result<()> {
    let site = bonded(ACTIVE_BACKUP, ACTIVE_BACKUP)?;
    site.plug_in("bond0", Subnet::NEAR)?;
    let _turnout = start(&site, "bond0", ["native", "bond0"])?;
    site.lab.router.run("ip link set port0 down")?;
    wait_until("the bond has failed over", || {
        Ok(site.lab.balancer.run("ip -details link show bond0")?.contains("active_slave port1"))
    })?;
    works(&site)
}

#[test]
fn a_vlan_on_a_balancing_bond_is_served_from_both_ports() -> Result<()> {
    let mode = "mode balance-xor xmit_hash_policy layer3+4";
    let site = bonded(mode, mode)?;
    site.add_vlan("bond0", 10, "802.1q")?;
    site.lab.balancer.run("ip link set port1 nomaster")?;
    wait_until("the router has lost the port", || {
        Ok(site.lab.router.run("ip -details link show port1")?.contains("mii_status DOWN"))
    })?;
    let turnout = start(&site, "vlan10", ["native", "bond0"])?;

    site.lab.balancer.run("ip link set port1 master bond0")?;
    wait_until("the router uses the port", || {
        Ok(site.lab.router.run("ip -details link show port1")?.contains("mii_status UP"))
    })?;
    // So many that each port gets some.
    assert_eq!(site.lab.client.spread(WEB, 20)?, [("web-1".into(), 20)].into());
    assert!(!is_on(&site.lab.balancer, "port1", "rx-vlan-offload")?);

    // A bond hides tags from generic mode.
    let config = site.lab.balancer.read(turnout.file())?;
    turnout.write(&format!("xdp = 'generic'\n{}", String::from_utf8(config)?))?;
    turnout.run("reload --force")?;
    assert_eq!(turnout.status()?["interfaces"][0]["attached_to"], "vlan10");
    works(&site)
}

#[test]
fn a_mode_without_native_xdp_gets_generic_with_or_without_a_vlan() -> Result<()> {
    let site =
        bonded("mode balance-tlb primary port0", &format!("{ACTIVE_BACKUP} all_slaves_active 1"))?;
    site.plug_in("bond0", Subnet::NEAR)?;
    start(&site, "bond0", ["generic", "bond0"])?.run("detach")?;

    site.lab.balancer.run("ip address flush dev bond0")?;
    site.lab.router.run("ip link set bond0 nomaster")?;
    site.add_vlan("bond0", 10, "802.1q")?;
    start(&site, "vlan10", ["generic", "vlan10"]).map(drop)
}

//! VLAN devices as interfaces. See [`super::trunk`] for the network.

use anyhow::Result;
use xtask::lab::{
    Family::{self, V4, V6},
    SERVICE, Subnet, Turnout, wait_until,
};

use super::trunk::{Site, on_port};
use crate::{
    links::{NO_CHECKS, carries_a_file, connects, is_on, wait_for_service},
    support::farm::{WEB, service},
};

fn with_two_vlans(far_protocol: &str) -> Result<Site> {
    let site = Site::new(1)?;
    site.add_cable("trunk")?;
    site.add_vlan("trunk", 10, "802.1q")?;
    site.add_vlan("trunk", 20, far_protocol)?;
    Ok(site)
}

#[test]
fn one_vlan_of_a_trunk_is_served_and_the_other_left_alone() -> Result<()> {
    let site = with_two_vlans("802.1q")?;
    let (lab, claimed) = (&site.lab, Subnet::NEAR.host(80));
    let mut config = format!(
        "interface = 'vlan10'\n{}{}",
        on_port(80, V4, "l2", &lab.backends),
        on_port(81, V6, "ipip", &lab.backends)
    );
    for family in Family::BOTH {
        let (name, listen) = (format!("{family:?}"), claimed.port(family, 82).to_string());
        config += &(service(&name, &listen, "full-nat", &lab.backends, family) + NO_CHECKS);
    }
    let turnout = Turnout::started(&lab.balancer, &config)?;
    let status = turnout.status()?["interfaces"][0].take();
    assert_eq!(
        [&status["name"], &status["xdp"], &status["attached_to"]],
        ["vlan10", "native", "trunk"]
    );
    assert!(!is_on(&lab.balancer, "trunk", "rx-vlan-offload")?);
    for web in [WEB, SERVICE.port(V6, 81), claimed.port(V4, 82), claimed.port(V6, 82)] {
        wait_for_service(&lab.client, web)?;
        carries_a_file(&lab.client, web)?;
    }

    // On VLAN 20 the service's address is the host's business, and here the host serves it.
    let far = &lab.far_backends[0];
    lab.router.run(&format!("ip route add {} via 10.2.0.2", SERVICE.v4))?;
    lab.balancer.run(&format!("ip address add {} dev lo", SERVICE.v4))?;
    let _nginx = lab.balancer.start_nginx()?;
    assert_eq!(lab.client.curl(&format!("http://{WEB}/"))?, "balancer");
    far.run(&format!("ip route add {} dev lan0", claimed.v4))?;
    assert!(!connects(far, claimed.port(V4, 82))?);

    turnout.run("detach")?;
    assert!(is_on(&lab.balancer, "trunk", "rx-vlan-offload")?);
    Ok(())
}

#[test]
fn frames_cross_from_one_vlan_to_another() -> Result<()> {
    let site = with_two_vlans("802.1ad")?;
    let lab = &site.lab;
    let services = [(80, V4, "l2"), (81, V6, "dnat"), (82, V6, "full-nat")];
    let far = &lab.far_backends[0];
    far.run(&format!("ip route add {} via fd00:2::2", Subnet::CLIENTS.prefix(V6)))?;
    let tables =
        services.map(|(port, family, forward)| on_port(port, family, forward, &lab.far_backends));
    let mut turnout = Turnout::new(&lab.balancer);
    for xdp in ["native", "generic"] {
        turnout.write(&format!(
            "interface = ['vlan10', 'vlan20']\nxdp = '{xdp}'\n{}",
            tables.concat()
        ))?;
        turnout.start_with("--force")?;
        for (port, family, _) in services {
            wait_for_service(&lab.client, SERVICE.port(family, port))?;
            carries_a_file(&lab.client, SERVICE.port(family, port))?;
        }
        turnout.kill();
    }
    Ok(())
}

#[test]
fn a_vlan_is_followed_to_another_lower_device() -> Result<()> {
    let site = Site::new(0)?;
    let lab = &site.lab;
    site.add_cable("old")?;
    site.add_cable("new")?;
    site.add_vlan("old", 10, "802.1q")?;
    let config = format!("interface = 'vlan10'\n{}", on_port(80, V4, "l2", &lab.backends));
    let _turnout = Turnout::started(&lab.balancer, &config)?;
    wait_for_service(&lab.client, WEB)?;

    lab.balancer.run("ip link delete vlan10")?;
    lab.router.run("ip link delete vlan10")?;
    site.add_vlan("new", 10, "802.1q")?;
    wait_for_service(&lab.client, WEB)?;
    wait_until("the old one is restored", || is_on(&lab.balancer, "old", "rx-vlan-offload"))?;
    assert!(!lab.balancer.run("ip link show old")?.contains("xdp"));
    Ok(())
}

//! Forwarding returns by itself, with checks off.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Subnet, Turnout, wait_until};

use super::{NO_CHECKS, carries_a_file, connects, wait_for_service};
use crate::support::{
    farm::{Farm, WEB, service, web_config},
    learned_mtu,
};

const NEW_MAC: &str = "ip link set lan0 address 02:00:00:00:99:99";

/// `v4` and `v6`, each with backends of its family.
fn start_both(farm: &Farm) -> Result<Turnout> {
    let mut config = String::from("interface = 'lan0'\n");
    for (name, family) in [("v4", Family::V4), ("v6", Family::V6)] {
        let listen = SERVICE.port(family, 80).to_string();
        config += &(service(name, &listen, "l2", &farm.backends, family) + NO_CHECKS);
    }
    // The kernel would not doubt a neighbour before the test ends.
    for family in ["ipv4", "ipv6"] {
        farm.balancer
            .set_sysctl(&format!("{family}/neigh/lan0/base_reachable_time_ms"), 600_000)?;
    }
    let turnout = Turnout::started(&farm.balancer, &config)?;
    wait_for_both(farm).map(|()| turnout)
}

fn wait_for_both(farm: &Farm) -> Result<()> {
    Family::BOTH.into_iter().try_for_each(|f| wait_for_service(&farm.client, SERVICE.port(f, 80)))
}

#[test]
fn a_flushed_table_is_filled_again_and_no_backend_goes_down() -> Result<()> {
    let farm = Farm::new(1)?;
    let turnout = start_both(&farm)?;
    farm.backends[0].run(NEW_MAC)?;
    farm.balancer.run("ip neighbour flush dev lan0")?;
    wait_for_both(&farm)?;
    assert!(!turnout.log().contains("is down"), "{}", turnout.log());
    Ok(())
}

#[test]
fn a_mac_that_changes_silently_is_found() -> Result<()> {
    let farm = Farm::new(1)?;
    let _turnout = start_both(&farm)?;
    farm.backends[0].run(NEW_MAC)?;
    assert!(!connects(&farm.client, WEB)?);
    wait_for_both(&farm)
}

#[test]
fn a_link_that_is_down_is_the_reason_until_it_is_back() -> Result<()> {
    let farm = Farm::new(1)?;
    let turnout = start_both(&farm)?;
    farm.router.run("ip link set balancer down")?;
    turnout.wait_for_state("v4", "web-1", "down")?;
    assert_eq!(
        turnout.backend("v4", "web-1")?["reason"],
        "its route leaves by lan0, which is down"
    );
    farm.router.run("ip link set balancer up")?;
    wait_for_both(&farm)
}

#[test]
fn an_interface_that_is_made_again_is_attached_again() -> Result<()> {
    let farm = Farm::new(1)?;
    let turnout = start_both(&farm)?;
    farm.balancer.run("ip link delete lan0")?;
    wait_until("it is detached", || Ok(turnout.status()?["interfaces"][0]["xdp"] == "detached"))?;

    farm.balancer.connect("lan0", &farm.router, "balancer")?;
    farm.router.run("ip link set balancer master near")?;
    farm.balancer.add_addresses("lan0", Subnet::NEAR.balancer())?;
    wait_for_both(&farm)?;
    assert_eq!(turnout.status()?["interfaces"][0]["xdp"], "native");
    Ok(())
}

#[test]
fn a_backend_that_does_not_answer_is_out_until_it_does() -> Result<()> {
    let farm = Farm::new(2)?;
    farm.router.run("ip link set web-2 nomaster")?;
    let turnout = Turnout::started(&farm.balancer, &(web_config(&farm.backends) + NO_CHECKS))?;
    let reason = "its next hop 10.0.0.12 does not answer ARP or neighbour discovery";
    wait_until("it is given up", || Ok(turnout.backend("web", "web-2")?["reason"] == reason))?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);

    farm.router.run("ip link set web-2 master near")?;
    turnout.wait_for_state("web", "web-2", "up")?;
    assert_eq!(farm.answering(WEB)?, ["web-1", "web-2"]);
    Ok(())
}

#[test]
fn a_tunnel_follows_its_route_and_its_mtu() -> Result<()> {
    let farm = Farm::on(Lab::builder().far_backends(1).build()?)?;
    let web = service("web", &WEB.to_string(), "ipip", &farm.far_backends, Family::V4);
    let turnout =
        Turnout::started(&farm.balancer, &format!("interface = 'lan0'\n{web}{NO_CHECKS}"))?;
    farm.balancer.run("ip route add unreachable 10.2.0.0/24")?;
    turnout.wait_for_state("web", "far-1", "down")?;
    farm.balancer.run("ip route replace 10.2.0.0/24 via 10.0.0.1")?;
    wait_for_service(&farm.client, WEB)?;

    let changes = [
        ("ip route replace 10.2.0.0/24 via 10.0.0.1 mtu 1400", 1380),
        ("ip link set lan0 mtu 1390", 1370),
    ];
    for (change, mtu) in changes {
        farm.balancer.run(change)?;
        wait_until("the client is told the new MTU", || {
            carries_a_file(&farm.client, WEB)?;
            Ok(learned_mtu(&farm.client, WEB.ip())? == Some(mtu))
        })?;
    }
    Ok(())
}

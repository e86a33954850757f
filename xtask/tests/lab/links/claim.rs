//! Service and `source` addresses in the balancer's subnet, which nobody routes.
//!
//! `client -- router -- balancer, web-1, web-2` (where `web-2` may be a second balancer)

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{Addresses, Family, Lab, Node, Process, Subnet, Turnout, wait_until};

use super::{NO_CHECKS, connects, wait_for_service};
use crate::support::{expect_refusal, farm::service, footprint};

pub const CLAIMED: Addresses = Subnet::NEAR.host(80);

struct Site {
    lab: Lab,
    _nginx: Process,
}

impl Site {
    fn new() -> Result<Self> {
        let lab = Lab::new(2)?;
        trust_neighbours(&lab.router)?;
        Ok(Self { _nginx: lab.backends[0].start_nginx()?, lab })
    }

    /// `top` goes before the services, and `rest` in each.
    fn config(&self, top: &str, rest: &str) -> String {
        let table = |family: Family| {
            let (name, backends) = (format!("{family:?}"), &self.lab.backends[..1]);
            service(&name, &web(family).to_string(), "full-nat", backends, family)
                + NO_CHECKS
                + rest
        };
        format!("interface = 'lan0'\n{top}\n{}", Family::BOTH.map(table).join("\n"))
    }

    fn works(&self) -> Result<()> {
        Family::BOTH.into_iter().try_for_each(|f| wait_for_service(&self.lab.client, web(f)))
    }
}

/// Once the router knows an address, only an announcement changes its mind.
pub fn trust_neighbours(router: &Node) -> Result<()> {
    for family in ["ipv4", "ipv6"] {
        router.set_sysctl(&format!("{family}/neigh/near/base_reachable_time_ms"), 600_000)?;
        router.set_sysctl(&format!("{family}/neigh/near/delay_first_probe_time"), 600)?;
    }
    Ok(())
}

pub fn wait_until_router_sends_to(lab: &Lab, balancer: &Node) -> Result<()> {
    wait_until_announced(lab, CLAIMED, balancer)?;
    Family::BOTH.into_iter().try_for_each(|family| wait_for_service(&lab.client, web(family)))
}

/// Until the router has the balancer's MAC address for both of `addresses`.
pub fn wait_until_announced(lab: &Lab, addresses: Addresses, balancer: &Node) -> Result<()> {
    let mac = balancer.mac("lan0")?.map(|byte| format!("{byte:02x}")).join(":");
    for family in Family::BOTH {
        let show = format!("ip neighbour show {}", addresses.of(family));
        wait_until("the router has the new MAC", || Ok(lab.router.run(&show)?.contains(&mac)))?;
    }
    Ok(())
}

fn web(family: Family) -> SocketAddr {
    CLAIMED.port(family, 80)
}

#[test]
fn service_and_source_addresses_are_found_even_without_a_controller() -> Result<()> {
    let site = Site::new()?;
    let Lab { balancer, router, backends, .. } = &site.lab;
    let before = footprint(balancer)?;
    let config = site.config("", "source = ['10.0.0.128/28', 'fd00::1:0/112']");
    let mut turnout = Turnout::started(balancer, &config)?;
    Family::BOTH.into_iter().try_for_each(|family| wait_for_service(&backends[1], web(family)))?;
    turnout.kill();
    router.run("ip neighbour flush dev near")?;
    site.works()?;
    assert!(balancer.run("ip link show lan0")?.contains("ALLMULTI"));

    turnout.run("detach")?;
    assert_eq!(footprint(balancer)?, before);
    assert!(!balancer.run("ip maddress show dev lan0")?.contains("ff02::1:ff00:80"));
    Ok(())
}

#[test]
fn a_snooping_switch_delivers_solicitations_even_after_a_flap() -> Result<()> {
    let site = Site::new()?;
    let Lab { balancer, router, .. } = &site.lab;
    router.run("ip link set near type bridge mcast_query_response_interval 10")?;
    router.run("ip link set near type bridge mcast_snooping 1 mcast_querier 1")?;
    router.run("ip link set balancer type bridge_slave mcast_flood off")?;
    let _turnout = Turnout::started(balancer, &site.config("", ""))?;
    for _ in 0..2 {
        wait_until("the switch knows the group", || {
            Ok(router.run("bridge mdb show")?.contains("port balancer grp ff02::1:ff00:80"))
        })?;
        router.run("ip neighbour flush dev near")?;
        wait_for_service(&site.lab.client, web(Family::V6))?;
        router.run("ip link set balancer down")?;
        router.run("ip link set balancer up")?;
    }
    Ok(())
}

#[test]
fn nothing_is_claimed_until_the_file_says_so() -> Result<()> {
    let site = Site::new()?;
    let turnout = Turnout::started(&site.lab.balancer, &site.config("claim = false", ""))?;
    for family in Family::BOTH {
        assert!(!connects(&site.lab.client, web(family))?);
        let entry = site.lab.router.run(&format!("ip neighbour show {}", CLAIMED.of(family)))?;
        assert!(!entry.is_empty() && !entry.contains("lladdr"), "{entry}");
    }
    turnout.reload(&site.config("", ""))?;
    site.works()
}

#[test]
fn a_second_balancer_takes_over_and_the_first_takes_back() -> Result<()> {
    let site = Site::new()?;
    let Lab { balancer, router, backends, .. } = &site.lab;
    let _first = Turnout::started(balancer, &site.config("", ""))?;
    site.works()?;
    router.run("ip link set balancer down")?;
    let second = Turnout::started(&backends[1], &site.config("", ""))?;
    wait_until_router_sends_to(&site.lab, &backends[1])?;

    second.run("detach")?;
    router.run("ip link set balancer up")?;
    wait_until_router_sends_to(&site.lab, balancer)
}

#[test]
fn a_new_mac_is_announced() -> Result<()> {
    let site = Site::new()?;
    let Lab { balancer, backends, .. } = &site.lab;
    let _turnout = Turnout::started(balancer, &site.config("", ""))?;
    site.works()?;
    balancer.run("ip link set lan0 address 02:00:00:00:99:99")?;
    // The host's own address, which NAT sends from, is not Turnout's to announce.
    backends[0].run("ip neighbour flush dev lan0")?;
    wait_until_router_sends_to(&site.lab, balancer)
}

#[test]
fn the_address_of_a_gateway_or_a_backend_is_refused() -> Result<()> {
    let site = Site::new()?;
    let gateway = site.config("", "").replace("10.0.0.80", "10.0.0.1");
    expect_refusal(&site.lab.balancer, &gateway, &["10.0.0.1 is a gateway's", "claim = false"])?;
    let backend = site.config("", "source = '10.0.0.8/29'");
    expect_refusal(&site.lab.balancer, &backend, &["includes 10.0.0.11", "a backend"])
}

/// Or it would for a cluster's member whose program leaves the question to the holder.
#[test]
fn the_kernel_never_answers_for_a_claimed_address() -> Result<()> {
    let site = Site::new()?;
    let Lab { balancer, router, client, .. } = &site.lab;
    balancer.set_sysctl("ipv6/conf/lan0/forwarding", 1)?;
    balancer.set_sysctl("ipv6/conf/lan0/proxy_ndp", 1)?;
    balancer.set_sysctl("ipv6/neigh/lan0/proxy_delay", 0)?;
    Turnout::started(balancer, &site.config("", ""))?.cut_power()?;
    assert!(balancer.run("ip maddress show dev lan0")?.contains("ff02::1:ff00:80"));

    router.run("ip neighbour flush dev near")?;
    let mut entry = String::new();
    wait_until("the router has asked", || {
        connects(client, web(Family::V6))?;
        entry = router.run(&format!("ip neighbour show {}", CLAIMED.v6))?;
        Ok(!entry.is_empty())
    })?;
    assert!(!entry.contains("lladdr"), "{entry}");
    Ok(())
}

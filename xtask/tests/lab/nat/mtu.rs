//! Path MTU discovery works through NAT, whichever side the narrow hop is on.

use anyhow::Result;
use xtask::lab::Subnet;

use super::site::{Site, in_every_mode};
use crate::support::{learned_mtu, modes::Mode};

const NARROW: isize = 1280;
const BYTES: usize = 10_000_000;

in_every_mode!(a_hop_on_the_clients_side, a_hop_on_the_backends_side, the_balancers_own_link);

fn a_hop_on_the_clients_side(mode: Mode) -> Result<()> {
    let site = Site::new(mode, 1)?;
    site.router.run(&format!("ip link set clients mtu {NARROW}"))?;
    let _turnout = site.start("", "")?;
    site.transfer_both_ways(0, BYTES)?;

    let seen_as = if mode.is_dnat() { site.client.address } else { Subnet::NEAR.balancer() };
    let learned = learned_mtu(&site.nodes[0], seen_as.of(mode.backends))?;
    assert_eq!(learned, Some(NARROW + mode.growth()));
    Ok(())
}

fn a_hop_on_the_backends_side(mode: Mode) -> Result<()> {
    let site = Site::behind_the_router(mode)?;
    site.router.run(&format!("ip link set far mtu {NARROW}"))?;
    the_client_learns(&site)
}

fn the_balancers_own_link(mode: Mode) -> Result<()> {
    let site = Site::with_two_interfaces(mode, 1)?;
    site.balancer.run(&format!("ip link set lan1 mtu {NARROW}"))?;
    // The link's hosts agree on its MTU, but the backend's SYN does not give it away.
    let balancer = Subnet::FAR.balancer().of(mode.backends);
    let route = if mode.is_dnat() {
        format!("default via {balancer}")
    } else {
        format!("{balancer} dev lan0")
    };
    site.nodes[0].run(&format!("ip route replace {route} mtu {NARROW} advmss 1440"))?;
    the_client_learns(&site)
}

fn the_client_learns(site: &Site) -> Result<()> {
    let _turnout = site.start("", "")?;
    site.transfer_both_ways(0, BYTES)?;
    let learned = learned_mtu(&site.client, site.mode.web().ip())?;
    assert_eq!(learned, Some(NARROW - site.mode.growth()));
    Ok(())
}

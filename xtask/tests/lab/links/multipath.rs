//! Routes with several next hops.
//!
//! ```text
//! client -- router --+-- near -- balancer lan0, web-1 (which has many addresses)
//!                    +-- far --- balancer lan1
//! ```
//!
//! With `full-nat`, the address that the backend sees tells by which link a flow left.

use std::{collections::BTreeSet, net::SocketAddr};

use anyhow::Result;
use xtask::lab::{Family, Lab, Process, SERVICE, Subnet, Turnout, wait_until};

use super::{NO_CHECKS, wait_for_service};

const BOTH_LINKS: [Subnet; 2] = [Subnet::NEAR, Subnet::FAR];

struct Site {
    lab: Lab,
    family: Family,
    /// Of the backends.
    prefix: &'static str,
    _nginx: Process,
}

impl Site {
    fn new(family: Family) -> Result<Self> {
        let lab = Lab::builder().backends(1).second_interface().build()?;
        let prefix = if family == Family::V4 { "10.9.0.0/24" } else { "fd00:9::/64" };
        let server = &lab.backends[0];
        server.run(&format!("ip route add local {prefix} dev lo"))?;
        lab.router.run(&format!("ip route add {prefix} via {}", server.address.of(family)))?;
        Ok(Self { _nginx: server.start_nginx()?, lab, family, prefix })
    }

    fn web(&self) -> SocketAddr {
        SERVICE.port(self.family, 80)
    }

    fn start(&self) -> Result<Turnout> {
        let stem = self.prefix.split('/').next().unwrap_or_default().trim_end_matches('0');
        let backends: Vec<_> = (1..=32).map(|n| format!("{stem}{n}")).collect();
        let config = format!(
            "interface = ['lan0', 'lan1']\n[service.web]\nlisten = '{}'\nforward = 'full-nat'\n\
             backends = {backends:?}\n{NO_CHECKS}",
            self.web()
        );
        Turnout::started(&self.lab.balancer, &config)
    }

    /// Both links' routers, and a host that does not exist.
    fn gateways(&self) -> [String; 3] {
        let hosts =
            [(Subnet::NEAR.host(1), 0), (Subnet::FAR.host(1), 1), (Subnet::NEAR.host(99), 0)];
        hosts.map(|(host, link)| format!("via {} dev lan{link}", host.of(self.family)))
    }

    fn wait_for_use_of(&self, links: &[Subnet]) -> Result<()> {
        let expected = links.iter().map(|link| link.balancer().of(self.family).to_string());
        let expected: BTreeSet<_> = expected.collect();
        let curl = format!(
            "curl --silent --fail-early --max-time 1 --header Connection:close http://{}/client?[1-60]",
            self.web()
        );
        wait_until(&format!("all flows are answered, from {expected:?}"), || {
            let output = self.lab.client.try_run(&curl)?;
            let seen: BTreeSet<_> = output.stdout.lines().map(str::to_owned).collect();
            Ok(output.code == Some(0) && seen == expected)
        })
    }
}

#[test]
fn backends_spread_over_the_next_hops_that_work() -> Result<()> {
    for family in Family::BOTH {
        let site = Site::new(family)?;
        let hops = site.gateways().map(|gateway| format!("nexthop {gateway}")).join(" ");
        site.lab.balancer.run(&format!("ip route add {} {hops}", site.prefix))?;
        let _turnout = site.start()?;
        site.wait_for_use_of(&BOTH_LINKS)?;

        site.lab.router.run("ip link set balancer-far down")?;
        site.wait_for_use_of(&[Subnet::NEAR])?;
        site.lab.router.run("ip link set balancer-far up")?;
        site.wait_for_use_of(&BOTH_LINKS)?;
    }
    Ok(())
}

#[test]
fn nexthop_objects_are_followed() -> Result<()> {
    for (family, compat_mode) in [(Family::V4, 0), (Family::V6, 0), (Family::V4, 1)] {
        let site = Site::new(family)?;
        let balancer = &site.lab.balancer;
        balancer.set_sysctl("ipv4/nexthop_compat_mode", compat_mode)?;
        for (id, gateway) in (1..=2).zip(site.gateways()) {
            balancer.run(&format!("ip nexthop add id {id} {gateway}"))?;
        }
        balancer.run("ip nexthop add id 9 group 1/2")?;
        balancer.run(&format!("ip route add {} nhid 9", site.prefix))?;
        let _turnout = site.start()?;
        match family {
            Family::V4 => site.wait_for_use_of(&BOTH_LINKS)?,
            // The kernel gives the first member's address as the source for all.
            Family::V6 => wait_for_service(&site.lab.client, site.web())?,
        }

        balancer.run("ip nexthop delete id 1")?;
        site.wait_for_use_of(&[Subnet::FAR])?;
    }
    Ok(())
}

/// The kernel would send nearly every reply to the silent one.
#[test]
fn replies_avoid_a_silent_next_hop() -> Result<()> {
    for family in Family::BOTH {
        let site = Site::new(family)?;
        let ([_, far, silent], clients) = (site.gateways(), Subnet::CLIENTS.prefix(family));
        let route = format!("ip route add {clients} nexthop {silent} weight 255 nexthop {far}");
        site.lab.balancer.run(&route)?;
        let _turnout = site.start()?;
        wait_for_service(&site.lab.client, site.web())?;
    }
    Ok(())
}

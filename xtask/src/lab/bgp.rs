//! A router that learns of balancers through BGP, and the daemons that tell it.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Addresses, Family, Lab, Node, Process, Subnet, wait_until};

const BIRD: &str = include_str!("../../../deploy/bird/bird.conf");
const FRR: &str = include_str!("../../../deploy/frr/frr.conf");
/// Addresses, protocol and ports. The usual policy would reuse the hash that a packet brings
/// over a veth, which the client changes at each retransmission.
const HASH_FIELDS: u8 = 0x37;

/// A [`Lab`]'s router, with no route to the services but those that it learns. Balancers go by
/// their index.
pub struct BgpRouter {
    _bird: Process,
    node: Node,
    balancers: Vec<Node>,
}

impl BgpRouter {
    pub fn start(lab: &Lab, balancers: &[Node]) -> Result<Self> {
        let mut config = include_str!("router.conf").to_owned();
        for (family, name) in [(Family::V4, "ipv4"), (Family::V6, "ipv6")] {
            lab.router.run(&format!("ip route del {}", Subnet::SERVICES.prefix(family)))?;
            lab.router.set_sysctl(&format!("{name}/fib_multipath_hash_fields"), HASH_FIELDS)?;
            lab.router.set_sysctl(&format!("{name}/fib_multipath_hash_policy"), 3)?;
            // While nobody announces, packets are lost. An error would end connections.
            lab.router
                .run(&format!("ip route add blackhole {}", Subnet::SERVICES.prefix(family)))?;
            for balancer in balancers {
                let address = balancer.address.of(family);
                config += &format!(
                    "protocol bgp from balancer {{ neighbor {address} as 64513; \
                     {name} {{ import all; export none; }}; }}\n"
                );
            }
        }
        let node = lab.router.clone();
        Ok(Self { _bird: node.start_bird_with(&config)?, node, balancers: balancers.into() })
    }

    /// The balancers that the router sends `address` to.
    pub fn paths(&self, address: IpAddr) -> Result<BTreeSet<usize>> {
        let ip = Family::of(address).ip();
        let routes = self.node.run(&format!("{ip} -json route show {address}"))?;
        let routes: Vec<Value> = serde_json::from_str(&routes)?;
        let hops = routes.iter().flat_map(|route| match route["nexthops"].as_array() {
            Some(hops) => &hops[..],
            None => std::slice::from_ref(route),
        });
        let index = |hop: &Value| {
            let gateway = hop["gateway"].as_str()?.parse::<IpAddr>().ok()?;
            let has = |node: &Node| Family::BOTH.iter().any(|f| node.address.of(*f) == gateway);
            self.balancers.iter().position(has)
        };
        hops.map(|hop| index(hop).with_context(|| format!("{hop} is no balancer"))).collect()
    }

    pub fn wait_for_paths(&self, service: Addresses, balancers: &[usize]) -> Result<()> {
        for address in Family::BOTH.map(|family| service.of(family)) {
            wait_until(&format!("the router sends {address} to {balancers:?}"), || {
                Ok(self.paths(address)?.iter().eq(balancers))
            })?;
        }
        Ok(())
    }
}

impl Node {
    /// Starts BIRD with the file in `deploy`.
    pub fn start_bird(&self) -> Result<Process> {
        self.start_bird_with(BIRD)
    }

    fn start_bird_with(&self, config: &str) -> Result<Process> {
        self.write("/run/lab/bird.conf", config)?;
        let bird = "bird -d -c /run/lab/bird.conf -s /run/lab/bird.ctl";
        self.run(&format!("{bird} -p"))?;
        self.spawn(bird)
    }

    /// Starts FRR with the file in `deploy`.
    pub fn start_frr(&self) -> Result<Process> {
        // The daemons change user, and so would outlive this process but for a PID namespace.
        const START: &str = "set -e; PATH=$PATH:/usr/lib/frr:/usr/libexec/frr
            mount -t tmpfs tmpfs /var/tmp; install -d -o frr -g frr /run/frr
            for daemon in zebra bfdd bgpd; do $daemon -d -f /dev/null -P 0 --log stdout; done
            vtysh -f /run/lab/frr.conf; echo configured; exec sleep infinity";
        self.write("/run/lab/frr.conf", FRR)?;
        let mut frr = self.spawn(&format!("unshare --mount --pid --kill-child sh -c '{START}'"))?;
        wait_until("FRR has read its file", || {
            anyhow::ensure!(frr.is_running()?, "FRR ended: {}", frr.log());
            Ok(frr.log().lines().any(|line| line == "configured"))
        })?;
        Ok(frr)
    }
}

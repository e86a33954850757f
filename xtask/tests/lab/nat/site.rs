//! A lab whose backends run nginx on a port of their own, and the service `web` in front of them.

use std::{net::SocketAddr, ops::Deref};

use anyhow::{Context, Result};
use xtask::lab::{Family, Lab, Node, Process, SERVICE, Subnet, Turnout};

use crate::{connections::rig::number, support::Transfer};

pub const BACKEND_PORT: u16 = 8080;
/// What [`leave_few_ports`] leaves to NAT, starting at port 1024.
pub const FEW_PORTS: usize = 1024;

/// `forward`, the service's family, and that of the backends.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub forward: &'static str,
    pub service: Family,
    pub backends: Family,
}

impl Mode {
    pub const FULL_4: Self = Self::new("full-nat", Family::V4, Family::V4);
    pub const FULL_6: Self = Self::new("full-nat", Family::V6, Family::V6);
    pub const FULL_4_TO_6: Self = Self::new("full-nat", Family::V4, Family::V6);
    pub const FULL_6_TO_4: Self = Self::new("full-nat", Family::V6, Family::V4);
    pub const DNAT_4: Self = Self::new("dnat", Family::V4, Family::V4);
    pub const DNAT_6: Self = Self::new("dnat", Family::V6, Family::V6);

    const fn new(forward: &'static str, service: Family, backends: Family) -> Self {
        Self { forward, service, backends }
    }

    pub fn is_dnat(self) -> bool {
        self.forward == "dnat"
    }

    /// How many bytes longer a packet is on the backends' side.
    pub fn growth(self) -> isize {
        match (self.service, self.backends) {
            (Family::V4, Family::V6) => 20,
            (Family::V6, Family::V4) => -20,
            _ => 0,
        }
    }

    pub fn web(self) -> SocketAddr {
        SERVICE.port(self.service, 80)
    }

    /// A `[service.NAME]` table. Further keys can be appended to it.
    pub fn table(self, name: &str, listens: &[String], nodes: &[Node], ports: &[u16]) -> String {
        let endpoints = |node: &Node| {
            Vec::from_iter(
                ports.iter().map(|&port| node.address.port(self.backends, port).to_string()),
            )
        };
        let (forward, backends) = (self.forward, Vec::from_iter(nodes.iter().flat_map(endpoints)));
        format!(
            "[service.{name}]\nlisten = {listens:?}\nforward = '{forward}'\nbackends = {backends:?}\n"
        )
    }
}

/// A module of tests that runs `$test` in each [`Mode`].
macro_rules! in_every_mode {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            crate::nat::site::in_every_mode!(@ $test: full_4 FULL_4, full_6 FULL_6,
                full_4_to_6 FULL_4_TO_6, full_6_to_4 FULL_6_TO_4, dnat_4 DNAT_4, dnat_6 DNAT_6);
        }
    )*};
    (@ $test:ident: $($name:ident $mode:ident),*) => {$(
        #[test]
        fn $name() -> anyhow::Result<()> {
            super::$test(crate::nat::site::Mode::$mode)
        }
    )*};
}
pub(crate) use in_every_mode;

pub struct Site {
    pub mode: Mode,
    /// On the balancer's link, or beyond it.
    pub nodes: Vec<Node>,
    _servers: Vec<Process>,
    lab: Lab,
    has_second_interface: bool,
}

impl Site {
    /// `client -- router -- balancer, web-1...`
    pub fn new(mode: Mode, backends: u8) -> Result<Self> {
        let lab = Lab::new(backends)?;
        route_replies(mode, &lab.backends, Subnet::NEAR)?;
        Self::serving(mode, lab.backends.clone(), lab)
    }

    /// `client -- router -- (lan0) balancer (lan1) -- far-1...`
    pub fn with_two_interfaces(mode: Mode, backends: u8) -> Result<Self> {
        let lab = Lab::builder().far_backends(backends).second_interface().build()?;
        route_replies(mode, &lab.far_backends, Subnet::FAR)?;
        let site = Self::serving(mode, lab.far_backends.clone(), lab)?;
        Ok(Self { has_second_interface: true, ..site })
    }

    /// `client -- router -- balancer`, and `router -- far-1`
    pub fn behind_the_router(mode: Mode) -> Result<Self> {
        let lab = Lab::builder().far_backends(1).build()?;
        if mode.is_dnat() {
            let (clients, balancer) =
                (Subnet::CLIENTS.prefix(mode.service), lab.balancer.address.of(mode.service));
            let ip = if balancer.is_ipv4() { "ip -4" } else { "ip -6" };
            lab.router.run(&format!("{ip} route add default via {balancer} table 100"))?;
            // The router's own ICMP errors must take that way too.
            for device in ["far", "lo"] {
                lab.router.run(&format!("{ip} rule add iif {device} to {clients} table 100"))?;
            }
            // So it needs another way to answer for its own address on the clients' link.
            let own = Subnet::CLIENTS.router().of(mode.service);
            lab.router.run(&format!("{ip} rule add from {own} table main"))?;
        }
        Self::serving(mode, lab.far_backends.clone(), lab)
    }

    fn serving(mode: Mode, nodes: Vec<Node>, lab: Lab) -> Result<Self> {
        let servers = nodes.iter().map(|node| node.start_nginx_on(&[BACKEND_PORT]));
        let _servers = servers.collect::<Result<_>>()?;
        Ok(Self { mode, nodes, _servers, lab, has_second_interface: false })
    }

    /// A whole file, in which `keys` may go on with further services.
    pub fn config(&self, top_level: &str, listen: SocketAddr, keys: &str) -> String {
        let interfaces = if self.has_second_interface { "['lan0', 'lan1']" } else { "'lan0'" };
        let web = self.mode.table("web", &[listen.to_string()], &self.nodes, &[BACKEND_PORT]);
        format!("interface = {interfaces}\n{top_level}\n{web}{keys}\n")
    }

    pub fn start(&self, top_level: &str, keys: &str) -> Result<Turnout> {
        Turnout::started(&self.balancer, &self.config(top_level, self.mode.web(), keys))
    }

    /// The name of a node's backend in `web`.
    pub fn backend(&self, node: usize) -> String {
        self.nodes[node].address.port(self.mode.backends, BACKEND_PORT).to_string()
    }

    /// With the only backend that takes new flows.
    pub fn transfer_both_ways(&self, node: usize, bytes: usize) -> Result<()> {
        Transfer { client: &self.client, server: &self.nodes[node], web: self.mode.web(), bytes }
            .both_ways()
    }
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

fn route_replies(mode: Mode, backends: &[Node], link: Subnet) -> Result<()> {
    let balancer = link.balancer().of(mode.backends);
    for backend in backends.iter().filter(|_| mode.is_dnat()) {
        backend.run(&format!("ip route replace default via {balancer}"))?;
    }
    Ok(())
}

pub fn leave_few_ports(balancer: &Node) -> Result<()> {
    balancer.set_sysctl("ipv4/ip_local_port_range", format!("{} 65535", 1024 + FEW_PORTS))
}

/// How many of a service's packets were dropped for `reason`.
pub fn drops(turnout: &Turnout, service: &str, reason: &str) -> Result<u64> {
    number(&turnout.service(service)?["drops"][reason])
}

/// One of the kernel's counters, as `nstat` names them.
pub fn kernel_counter(node: &Node, name: &str) -> Result<u64> {
    let listing = node.run(&format!("nstat --ignore --noupdate --zeros {name}"))?;
    let mut words = listing.split_whitespace().skip_while(|word| *word != name);
    Ok(words.nth(1).with_context(|| format!("no {name} in {listing}"))?.parse()?)
}

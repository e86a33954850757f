//! A lab whose backends run nginx on a port of their own, and the service `web` in front of them.

use std::{net::SocketAddr, ops::Deref};

use anyhow::Result;
use xtask::lab::{Lab, Node, Process, Subnet, Turnout};

use crate::support::{Transfer, modes::Mode};

pub const BACKEND_PORT: u16 = 8080;
/// What [`leave_few_ports`] leaves to NAT, starting at port 1024.
pub const FEW_PORTS: usize = 1024;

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
            super::$test(crate::support::modes::Mode::$mode)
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
            let ip = mode.service.ip();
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

//! A router and a balancer joined by links that the test describes, with VLANs on them.
//!
//! ```text
//! client -- router == trunk == balancer       VLAN 10 is `near`, and VLAN 20 is `far`
//!             +-- near -- web-1
//!             +-- far --- far-1
//! ```

use anyhow::Result;
use xtask::lab::{Family, Lab, Node, Process, SERVICE, Subnet};

use crate::{links::NO_CHECKS, support::farm::service};

pub struct Site {
    pub lab: Lab,
    _servers: Vec<Process>,
}

impl Site {
    /// The balancer has no links yet.
    pub fn new(far_backends: u8) -> Result<Self> {
        let lab = Lab::builder().backends(1).far_backends(far_backends).build()?;
        lab.balancer.run("ip link delete lan0")?;
        let serve =
            |node: &Node| node.hold(SERVICE).and_then(|()| node.start_nginx_on(&[80, 81, 82]));
        let servers = lab.backends.iter().chain(&lab.far_backends).map(serve);
        Ok(Self { _servers: servers.collect::<Result<_>>()?, lab })
    }

    /// A veth with this name at both ends. The router's end puts tags in its frames, as a switch does.
    pub fn add_cable(&self, name: &str) -> Result<()> {
        self.lab.balancer.connect(name, &self.lab.router, name)?;
        let offloads = "txvlan off tx-vlan-stag-hw-insert off";
        self.lab.router.run(&format!("ethtool --offload {name} {offloads}")).map(drop)
    }

    /// `vlan10` or `vlan20`, on the device that both nodes call `trunk`.
    pub fn add_vlan(&self, trunk: &str, id: u16, protocol: &str) -> Result<()> {
        let name = format!("vlan{id}");
        for node in [&self.lab.router, &self.lab.balancer] {
            node.run(&format!(
                "ip link add {name} link {trunk} up type vlan protocol {protocol} id {id}"
            ))?;
        }
        self.plug_in(&name, if id == 10 { Subnet::NEAR } else { Subnet::FAR })
    }

    /// Puts the device that both nodes call so on a subnet.
    pub fn plug_in(&self, device: &str, subnet: Subnet) -> Result<()> {
        let bridge = if subnet == Subnet::NEAR { "near" } else { "far" };
        self.lab.router.run(&format!("ip link set {device} master {bridge}"))?;
        self.lab.balancer.add_addresses(device, subnet.balancer())?;
        if subnet == Subnet::NEAR {
            self.lab.balancer.set_default_routes(subnet.router())?;
        }
        Ok(())
    }
}

/// A service on that port of [`SERVICE`], with backends of the same family.
pub fn on_port(port: u16, family: Family, forward: &str, backends: &[Node]) -> String {
    let listen = SERVICE.port(family, port).to_string();
    service(&format!("s{port}"), &listen, forward, backends, family) + NO_CHECKS
}

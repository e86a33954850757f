//! A lab whose backends are ready to serve, and the files that describe it.

use std::{
    net::{IpAddr, SocketAddr},
    ops::Deref,
};

use anyhow::Result;
use xtask::lab::{Family, Lab, Node, Process, SERVICE};

pub const WEB: SocketAddr = SocketAddr::new(IpAddr::V4(SERVICE.v4), 80);

/// Every backend runs nginx and holds [`SERVICE`].
pub struct Farm {
    lab: Lab,
    /// In the order of the backends.
    pub servers: Vec<Process>,
}

impl Farm {
    pub fn new(backends: u8) -> Result<Self> {
        Self::on(Lab::new(backends)?)
    }

    pub fn on(lab: Lab) -> Result<Self> {
        Self::serving(lab, Node::start_nginx)
    }

    pub fn serving(lab: Lab, start_nginx: impl Fn(&Node) -> Result<Process>) -> Result<Self> {
        let prepare = |backend: &Node| backend.hold(SERVICE).and_then(|()| start_nginx(backend));
        let servers = lab.backends.iter().chain(&lab.far_backends).map(prepare);
        Ok(Self { servers: servers.collect::<Result<_>>()?, lab })
    }

    /// Who answers, out of so many connections that chance leaves out none of a few equals.
    pub fn answering(&self, service: SocketAddr) -> Result<Vec<String>> {
        Ok(self.client.spread(service, 60)?.into_keys().collect())
    }
}

impl Deref for Farm {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// A `[service.NAME]` table. Further keys can be appended to it.
pub fn service(name: &str, listen: &str, forward: &str, nodes: &[Node], family: Family) -> String {
    let entry = |node: &Node| {
        format!(r#"{{ name = "{}", address = "{}" }}"#, node.name, node.address.of(family))
    };
    let backends = nodes.iter().map(entry).collect::<Vec<_>>().join(", ");
    format!(
        "[service.{name}]\nlisten = '{listen}'\nforward = '{forward}'\nbackends = [{backends}]\n"
    )
}

/// The service `web` on [`WEB`], through `l2`.
pub fn web_service(nodes: &[Node]) -> String {
    service("web", &WEB.to_string(), "l2", nodes, Family::V4)
}

/// A whole file with [`web_service`].
pub fn web_config(nodes: &[Node]) -> String {
    format!("interface = 'lan0'\n{}", web_service(nodes))
}

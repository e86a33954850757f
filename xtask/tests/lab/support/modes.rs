//! Every way of forwarding, in every pair of families, each on a port of its own.

use std::net::SocketAddr;

use xtask::lab::{Addresses, Family, Node, SERVICE};

const FORWARDS: [&str; 6] = ["l2", "ipip", "gue", "gre", "full-nat", "dnat"];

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

    /// With `l2` and `dnat`, packets keep their family.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        let pairs = Family::BOTH.map(|service| Family::BOTH.map(|backends| (service, backends)));
        let modes = FORWARDS.map(|forward| {
            pairs.concat().into_iter().map(move |(service, backends)| Self {
                forward,
                service,
                backends,
            })
        });
        let is_possible =
            |mode: &Self| mode.service == mode.backends || !matches!(mode.forward, "l2" | "dnat");
        modes.into_iter().flatten().filter(is_possible)
    }

    pub fn is_nat(self) -> bool {
        self.forward.ends_with("nat")
    }

    pub fn is_tunnel(self) -> bool {
        !self.is_nat() && self.forward != "l2"
    }

    /// Its service's.
    pub fn name(self) -> String {
        format!("{}-{:?}-{:?}", self.forward, self.service, self.backends).to_lowercase()
    }

    pub fn listen(self) -> SocketAddr {
        let index = Self::all().take_while(|mode| mode.name() != self.name()).count();
        SERVICE.port(self.service, 1000 + index as u16)
    }

    pub fn backend_port(self) -> u16 {
        self.listen().port() + if self.is_nat() { 1000 } else { 0 }
    }

    /// How many bytes longer a whole packet is on its way to a backend.
    pub fn overhead(self) -> isize {
        let outer = if self.backends == Family::V4 { 20 } else { 40 };
        match self.forward {
            "l2" => 0,
            "ipip" => outer,
            "gre" => outer + 4,
            "gue" => outer + 8,
            _ => self.growth(),
        }
    }

    /// A table for TCP and UDP, without checks. Further keys can be appended to it.
    pub fn service_table(self, backends: impl IntoIterator<Item = Addresses>) -> String {
        let entry = |backend: Addresses| match self.is_nat() {
            true => backend.port(self.backends, self.backend_port()).to_string(),
            false => backend.of(self.backends).to_string(),
        };
        let backends = Vec::from_iter(backends.into_iter().map(entry));
        let (name, listen, forward) = (self.name(), self.listen(), self.forward);
        format!(
            "[service.{name}]\nlisten = ['{listen}', '{listen}/udp']\nforward = '{forward}'\n\
             check = 'none'\nbackends = {backends:?}\n"
        )
    }
}

//! Every way of forwarding, in every pair of families, each on a port of its own.

use std::net::SocketAddr;

use xtask::lab::{Addresses, Family, SERVICE};

use crate::nat::site::Mode;

const FORWARDS: [&str; 6] = ["l2", "ipip", "gue", "gre", "full-nat", "dnat"];

impl Mode {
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

//! Services and backends for the benchmarks. Nothing answers for them.

use std::{
    fmt::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use anyhow::Result;
use xtask::lab::{Family, INTERFACE, Node};

pub const PORT: u16 = 80;
/// Services share backends once this many are taken.
pub const ALL_BACKENDS: u32 = 4000;

#[derive(Clone, Copy)]
pub struct Workload {
    pub services: u32,
    pub backends: u32,
    pub family: Family,
    pub forward: &'static str,
    pub udp: bool,
    pub payload: Payload,
    pub ports: &'static str,
    /// Further lines for each service.
    pub keys: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Payload {
    Zeros,
    /// A StatsD metric whose name is this long.
    Metric(usize),
    /// A QUIC packet with a short header, and a server ID of two bytes.
    Quic,
}

impl Payload {
    /// With the bits of its first word that vary with the flow.
    pub fn template(self) -> (Vec<u8>, u32) {
        let (mut bytes, varying) = match self {
            Self::Zeros => (Vec::new(), 0),
            Self::Metric(length) => ([&b"a".repeat(length)[..], b":1|c"].concat(), 0x0f_0f0f),
            Self::Quic => (vec![0x40], 0x3f),
        };
        bytes.resize(bytes.len().max(32), 0);
        (bytes, varying)
    }
}

impl Workload {
    pub const ONE_SERVICE: Self = Self {
        services: 1,
        backends: 100,
        family: Family::V4,
        forward: "ipip",
        udp: false,
        payload: Payload::Zeros,
        ports: "80",
        keys: "",
    };
    pub const NAT: Self = Self { forward: "full-nat", ..Self::ONE_SERVICE };

    fn address(&self, v4: [u8; 4], v6: u16, nth: u32) -> IpAddr {
        match self.family {
            Family::V4 => Ipv4Addr::from(u32::from_be_bytes(v4) + nth).into(),
            Family::V6 => Ipv6Addr::from(u128::from(v6) << 112 | u128::from(nth + 1)).into(),
        }
    }

    pub fn is_nat(&self) -> bool {
        self.forward.ends_with("nat")
    }

    pub fn client(&self, nth: u32) -> IpAddr {
        self.address([100, 64, 0, 0], 0xfd0c, nth)
    }

    pub fn service(&self, nth: u32) -> IpAddr {
        self.address([198, 18, 0, 1], 0xfd05, nth)
    }

    /// Below [`ALL_BACKENDS`].
    pub fn backend_id(&self, service: u32, nth: u32) -> u32 {
        (service * self.backends + nth) % ALL_BACKENDS
    }

    pub fn backend(&self, id: u32) -> IpAddr {
        self.address([10, 8, 0, 1], 0xfd0b, id)
    }

    /// They lie behind the gateway otherwise.
    pub fn put_backends_on_link(&self, balancer: &Node) -> Result<()> {
        let commands = (0..self.backends).map(|id| {
            let (address, [.., high, low]) = (self.backend(id), id.to_be_bytes());
            format!(
                "route add {address} dev {INTERFACE}\n\
                 neighbour add {address} dev {INTERFACE} lladdr 02:00:00:01:{high:x}:{low:x}\n"
            )
        });
        balancer.write("/run/lab/neighbours", commands.collect::<String>())?;
        balancer.run("ip -batch /run/lab/neighbours").map(drop)
    }

    pub fn file(&self, weight: impl Fn(u32, u32) -> u16) -> String {
        let mut file = format!("interface = '{INTERFACE}'\n");
        let forward = self.forward;
        for service in 0..self.services {
            let host = match self.service(service) {
                IpAddr::V4(address) => address.to_string(),
                IpAddr::V6(address) => format!("[{address}]"),
            };
            let (ports, keys, suffix) = (self.ports, self.keys, if self.udp { "/udp" } else { "" });
            let mut backends = String::new();
            for nth in 0..self.backends {
                let (address, weight) =
                    (self.backend(self.backend_id(service, nth)), weight(service, nth));
                let id =
                    if self.payload == Payload::Quic { format!(", id = {nth}") } else { "".into() };
                let _ = writeln!(backends, "{{ address = '{address}', weight = {weight}{id} }},");
            }
            let _ = writeln!(
                file,
                "[service.s{service}]\nlisten = '{host}:{ports}{suffix}'\nforward = '{forward}'\n\
                 check = 'none'\n{keys}\nbackends = [\n{backends}]"
            );
        }
        file
    }
}

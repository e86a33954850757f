//! An address, ports and a protocol that a service takes.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Listen {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub first_port: u16,
    pub last_port: u16,
}

impl Listen {
    /// What `*` stands for.
    pub const ALL_PORTS: RangeInclusive<u16> = 1..=u16::MAX;

    pub fn ports(&self) -> RangeInclusive<u16> {
        self.first_port..=self.last_port
    }

    /// The first, unless it is `*`.
    pub fn named_port(&self) -> Option<u16> {
        (self.ports() != Self::ALL_PORTS).then_some(self.first_port)
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let first = SocketAddr::new(self.address, self.first_port);
        match self.address {
            IpAddr::V4(address) if self.ports() == Self::ALL_PORTS => write!(f, "{address}:*"),
            IpAddr::V6(address) if self.ports() == Self::ALL_PORTS => write!(f, "[{address}]:*"),
            _ if self.first_port == self.last_port => write!(f, "{first}"),
            _ => write!(f, "{first}-{}", self.last_port),
        }?;
        match self.protocol {
            Protocol::Tcp => Ok(()),
            Protocol::Udp => f.write_str("/udp"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
        }
    }

    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => lb_common::flow::TCP,
            Self::Udp => lb_common::flow::UDP,
        }
    }
}

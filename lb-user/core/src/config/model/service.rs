//! A service, and how it forwards and remembers flows.

use std::{sync::Arc, time::Duration};

use ipnet::IpNet;
use lb_common::tunnel::Tunnel;
use serde::{Deserialize, Serialize};

use super::{At, BackendConfig, Check, Hash, Listen, Protocol, Scheduler, WhenDown};

#[derive(Clone, Debug, PartialEq)]
pub struct ServiceConfig {
    pub name: String,
    pub listens: Vec<At<Listen>>,
    pub forward: Forward,
    /// In file order.
    pub backends: Vec<At<BackendConfig>>,
    /// The list as it was written, if any of it must be found. `backends` has what has been.
    pub templates: Vec<At<BackendConfig>>,
    pub scheduler: Scheduler,
    pub hash: Hash,
    pub sticky: Option<Duration>,
    pub min_up: u16,
    pub when_down: WhenDown,
    /// `when_down = "withdraw"`, which treats what still comes as the default does.
    pub withdraws: Option<At<()>>,
    pub slow_start: Option<Duration>,
    pub table_size: u32,
    /// Empty for `"none"`.
    pub checks: Arc<[Check]>,
    /// A single address is a prefix of full length.
    pub sources: Vec<IpNet>,
    /// With `quic_lb`, the bytes of a backend's `id`.
    pub quic_id_length: Option<u8>,
    pub track: Track,
    pub idle_timeout: IdleTimeout,
    pub drain_timeout: Duration,
    pub down_grace: Duration,
}

impl ServiceConfig {
    /// Whether a new flow may go elsewhere than its slot says.
    pub fn schedules(&self) -> bool {
        !self.scheduler.hashes() || self.sticky.is_some()
    }

    /// Of the list as it was written, where a host name counts as one.
    pub fn entries(&self) -> usize {
        if self.templates.is_empty() { self.backends.len() } else { self.templates.len() }
    }

    pub fn has_key(&self) -> bool {
        matches!(self.hash, Hash::Key { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Forward {
    L2,
    Ipip,
    Gue,
    Gre,
    FullNat,
    Dnat,
}

impl Forward {
    pub fn name(self) -> &'static str {
        match self {
            Self::L2 => "l2",
            Self::Ipip => "ipip",
            Self::Gue => "gue",
            Self::Gre => "gre",
            Self::FullNat => "full-nat",
            Self::Dnat => "dnat",
        }
    }

    pub fn is_nat(self) -> bool {
        matches!(self, Self::FullNat | Self::Dnat)
    }

    pub fn tunnel(self) -> Option<Tunnel> {
        match self {
            Self::Ipip => Some(Tunnel::Ipip),
            Self::Gue => Some(Tunnel::Gue),
            Self::Gre => Some(Tunnel::Gre),
            Self::L2 | Self::FullNat | Self::Dnat => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Track {
    OnChange,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleTimeout {
    pub tcp: Duration,
    /// Zero treats each datagram alone.
    pub udp: Duration,
}

impl IdleTimeout {
    pub fn of(&self, protocol: Protocol) -> Duration {
        match protocol {
            Protocol::Tcp => self.tcp,
            Protocol::Udp => self.udp,
        }
    }
}

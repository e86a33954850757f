//! A configuration that has passed every check that needs no network.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    ops::{Deref, RangeInclusive},
    path::Path,
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use lb_common::{key::KeyEnd, tunnel::Tunnel};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Check, Slots};
use crate::discovery::Question;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub interfaces: Vec<At<String>>,
    pub xdp: XdpMode,
    pub claim: bool,
    pub http: Option<At<SocketAddr>>,
    pub announce: Option<super::Announce>,
    pub seed: Seed,
    pub max_flows: u32,
    /// The program first.
    pub notify: Option<Arc<[String]>>,
    pub cluster: Option<Arc<super::ClusterConfig>>,
    pub sync: Option<super::SyncConfig>,
    /// Sorted by name.
    pub services: Vec<Arc<ServiceConfig>>,
}

impl Config {
    pub fn is_clustered(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn has_nat(&self) -> bool {
        self.services.iter().any(|service| service.forward.is_nat())
    }
}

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

#[derive(Clone, Debug, PartialEq)]
pub struct BackendConfig {
    /// The backend's identity: its `name`, or its [`endpoint`](Self::endpoint).
    pub name: String,
    pub address: IpAddr,
    /// Only with NAT. `None` keeps the port that the client asked for.
    pub port: Option<u16>,
    pub weight: u16,
    /// Its server ID, with `quic_lb`.
    pub id: Option<u128>,
    pub is_backup: bool,
    /// With the `slots` scheduler, whether they were written or split evenly.
    pub slots: Slots,
    /// How it is found, if the file does not give its address.
    pub origin: Option<Question>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// It joins when too few primaries are healthy.
    Backup,
    /// A backup for the one primary that has the same `slots`.
    StandIn,
}

impl BackendConfig {
    /// With the default name and weight.
    pub(crate) fn at(address: IpAddr, port: Option<u16>) -> Self {
        let (name, slots) = Default::default();
        let unnamed = Self {
            name,
            address,
            port,
            weight: 1,
            id: None,
            is_backup: false,
            slots,
            origin: None,
        };
        Self { name: unnamed.endpoint(), ..unnamed }
    }

    /// A template, which has no address, and by default no name.
    pub(super) fn to_be_found(origin: Question, port: Option<u16>) -> Self {
        Self { name: String::new(), origin: Some(origin), ..Self::at([0; 4].into(), port) }
    }

    pub fn is_registered(&self) -> bool {
        matches!(self.origin, Some(Question::Registered(_)))
    }

    pub fn role(&self) -> Role {
        match self.is_backup {
            false => Role::Primary,
            true if self.slots.is_empty() => Role::Backup,
            true => Role::StandIn,
        }
    }

    /// The address in canonical form, with the port if there is one.
    pub fn endpoint(&self) -> String {
        match self.port {
            Some(port) => SocketAddr::new(self.address, port).to_string(),
            None => self.address.to_string(),
        }
    }
}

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
pub enum Scheduler {
    Maglev,
    Ring,
    Modulo,
    Slots,
    RoundRobin,
    Random,
    LeastConn,
    TwoChoices,
    Failover,
}

impl Scheduler {
    /// Those that share flows out among backends.
    pub const SPREADING: [Self; 8] = [
        Self::Maglev,
        Self::Ring,
        Self::Modulo,
        Self::Slots,
        Self::RoundRobin,
        Self::Random,
        Self::LeastConn,
        Self::TwoChoices,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Maglev => "maglev",
            Self::Ring => "ring",
            Self::Modulo => "modulo",
            Self::Slots => "slots",
            Self::RoundRobin => "round-robin",
            Self::Random => "random",
            Self::LeastConn => "least-conn",
            Self::TwoChoices => "two-choices",
            Self::Failover => "failover",
        }
    }

    /// Whether it is only a way to fill the table.
    pub fn hashes(self) -> bool {
        matches!(self, Self::Maglev | Self::Ring | Self::Modulo | Self::Slots | Self::Failover)
    }

    pub fn counts_connections(self) -> bool {
        matches!(self, Self::LeastConn | Self::TwoChoices)
    }
}

/// What becomes of new flows while fewer backends are healthy than `min_up`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhenDown {
    Spread,
    Reject,
    Drop,
}

/// What picks a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hash {
    Flow,
    Client,
    /// A part of each datagram's payload.
    Key {
        offset: u16,
        #[serde(with = "StoredKeyEnd")]
        end: KeyEnd,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "KeyEnd", rename_all = "lowercase")]
enum StoredKeyEnd {
    Length(u16),
    Until(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpMode {
    Auto,
    Native,
    Generic,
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

/// What all hashing is keyed by. Never printed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seed(pub u64);

impl Seed {
    pub const DEFAULT: Self = Self(u64::from_be_bytes(*b"turnout1"));

    pub fn from_secret(secret: &[u8]) -> Self {
        Self(xxh3_64(secret))
    }
}

impl fmt::Debug for Seed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Seed(..)")
    }
}

/// A value and where it was written, for errors that only the running host can reveal.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub location: Location,
}

/// Moving a value to another line does not change it.
impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<Path>,
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

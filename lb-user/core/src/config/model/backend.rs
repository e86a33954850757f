//! A backend, given by its address or to be found.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
};

use super::{Endpoint, RedisRole, Slots};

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
        Self { name: unnamed.endpoint().to_string(), ..unnamed }
    }

    /// A template, which has no address, and by default no name.
    pub(crate) fn to_be_found(origin: Question, port: Option<u16>) -> Self {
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

    pub fn endpoint(&self) -> Endpoint {
        Endpoint { address: self.address, port: self.port }
    }
}

/// What must be asked to find a backend.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    /// In lower case.
    Host(Arc<str>),
    Sentinel(Arc<SentinelGroup>, RedisRole),
    /// Those that `cluster register` keeps in the service of this name.
    Registered(Arc<str>),
}

impl Question {
    pub fn host(&self) -> Option<&Arc<str>> {
        match self {
            Self::Host(name) => Some(name),
            Self::Sentinel(..) | Self::Registered(_) => None,
        }
    }
}

impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host(name) => f.write_str(name),
            Self::Registered(_) => f.write_str("\"registered\""),
            Self::Sentinel(group, RedisRole::Primary) => {
                write!(f, "the primary of {}", group.master)
            }
            Self::Sentinel(group, RedisRole::Replica) => {
                write!(f, "the replicas of {}", group.master)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SentinelGroup {
    /// Each a host name or an address, and a port.
    pub nodes: Vec<(String, u16)>,
    pub master: String,
    pub password_file: Option<PathBuf>,
    /// If the sentinels have another password than the servers.
    pub sentinel_password_file: Option<PathBuf>,
}

/// The names of drained backends, by service.
pub type Drains = BTreeMap<String, BTreeSet<String>>;

//! A health check whose keys have all been found valid.

use std::{borrow::Cow, ops::RangeInclusive, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::Protocol;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Check {
    pub kind: CheckKind,
    pub interval: Duration,
    pub timeout: Duration,
    pub rise: u32,
    pub fall: u32,
    /// Whether a backend's own port replaces the one in `kind`.
    #[serde(default)]
    pub follows_backend_port: bool,
}

impl Check {
    /// This check as it is run against a backend with that port.
    pub fn for_port(&self, backend_port: Option<u16>) -> Cow<'_, Check> {
        let Some(backend_port) = backend_port.filter(|_| self.follows_backend_port) else {
            return Cow::Borrowed(self);
        };
        let mut check = Self { follows_backend_port: false, ..self.clone() };
        match &mut check.kind {
            CheckKind::Tcp { port }
            | CheckKind::Udp { port }
            | CheckKind::Http(HttpCheck { port, .. })
            | CheckKind::Redis(RedisCheck { port, .. }) => *port = backend_port,
            CheckKind::Ping => {}
        }
        Cow::Owned(check)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckKind {
    Tcp { port: u16 },
    Udp { port: u16 },
    Ping,
    Http(HttpCheck),
    Redis(RedisCheck),
}

impl CheckKind {
    /// Its `type` in the file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tcp { .. } => "tcp",
            Self::Udp { .. } => "udp",
            Self::Ping => "ping",
            Self::Http(_) => "http",
            Self::Redis(_) => "redis",
        }
    }

    /// What it connects to, if it opens a TCP or UDP socket.
    pub fn socket(&self) -> Option<(Protocol, u16)> {
        match *self {
            Self::Tcp { port }
            | Self::Http(HttpCheck { port, .. })
            | Self::Redis(RedisCheck { port, .. }) => Some((Protocol::Tcp, port)),
            Self::Udp { port } => Some((Protocol::Udp, port)),
            Self::Ping => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HttpCheck {
    pub port: u16,
    /// Valid as a request target.
    pub path: String,
    /// Valid as a header value. By default, the service's first TCP address and port.
    pub host: String,
    pub status: Vec<RangeInclusive<u16>>,
    pub contains: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RedisCheck {
    pub port: u16,
    pub role: Option<RedisRole>,
    pub min_replicas: u32,
    /// How long ago a replica may have last answered, and still count for `min_replicas`.
    pub max_lag: Option<Duration>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RedisRole {
    Primary,
    Replica,
}

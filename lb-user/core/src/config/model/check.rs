//! A health check whose keys have all been found valid.

use std::{
    borrow::Cow, net::IpAddr, ops::RangeInclusive, path::PathBuf, sync::Arc, time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::config::Protocol;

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
            | CheckKind::Grpc(GrpcCheck { port, .. })
            | CheckKind::Dns(DnsCheck { port, .. })
            | CheckKind::Redis(RedisCheck { port, .. }) => *port = backend_port,
            CheckKind::Command(command) => command.port = Some(backend_port),
            CheckKind::Ping => {}
        }
        Cow::Owned(check)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckKind {
    Tcp {
        port: u16,
    },
    Udp {
        port: u16,
    },
    Ping,
    /// `https` too.
    Http(HttpCheck),
    Grpc(GrpcCheck),
    Dns(DnsCheck),
    Redis(RedisCheck),
    Command(CommandCheck),
}

impl CheckKind {
    /// Its `type` in the file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Tcp { .. } => "tcp",
            Self::Udp { .. } => "udp",
            Self::Ping => "ping",
            Self::Http(HttpCheck { tls: None, .. }) => "http",
            Self::Http(_) => "https",
            Self::Grpc(_) => "grpc",
            Self::Dns(_) => "dns",
            Self::Command(_) => "command",
            Self::Redis(_) => "redis",
        }
    }

    /// What it connects to, if it opens a TCP or UDP socket.
    pub fn socket(&self) -> Option<(Protocol, u16)> {
        match *self {
            Self::Tcp { port }
            | Self::Http(HttpCheck { port, .. })
            | Self::Grpc(GrpcCheck { port, .. })
            | Self::Redis(RedisCheck { port, .. }) => Some((Protocol::Tcp, port)),
            Self::Udp { port } => Some((Protocol::Udp, port)),
            Self::Dns(DnsCheck { protocol, port, .. }) => Some((protocol, port)),
            Self::Ping | Self::Command(_) => None,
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
    /// Valid as a header's name.
    pub load_header: String,
    /// A 503 is the backend's own word that it is not the primary, as Patroni gives it.
    pub asks_role: bool,
    pub tls: Option<Arc<Tls>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GrpcCheck {
    pub port: u16,
    /// Valid as an authority.
    pub host: String,
    /// Empty for the server as a whole.
    pub service: String,
    pub tls: Option<Arc<Tls>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tls {
    /// A valid host name or IP address.
    pub server_name: String,
    pub trust: Trust,
}

/// Who may sign a backend's certificate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trust {
    System,
    /// The digest makes it another check once a reload finds other content.
    File {
        path: PathBuf,
        digest: u64,
    },
    Anyone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DnsCheck {
    pub port: u16,
    pub protocol: Protocol,
    /// A valid name with its final dot.
    pub name: String,
    pub record_type: u16,
    /// Those that pass.
    pub rcodes: Vec<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CommandCheck {
    pub port: Option<u16>,
    /// The program first.
    pub arguments: Arc<[String]>,
}

impl CommandCheck {
    pub(crate) const PORT: &str = "{port}";

    /// With the placeholders filled in.
    pub fn arguments_for(&self, backend: IpAddr) -> Vec<String> {
        let (address, port) = (backend.to_string(), self.port.unwrap_or_default().to_string());
        let fill = |text: &String| text.replace("{address}", &address).replace(Self::PORT, &port);
        self.arguments.iter().map(fill).collect()
    }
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

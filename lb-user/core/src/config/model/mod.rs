//! A configuration that has passed every check that needs no network.

mod backend;
mod check;
mod endpoint;
mod listen;
mod location;
pub(crate) mod rcode;
mod scheduling;
mod service;
mod slots;

use std::{fmt, net::SocketAddr, sync::Arc};

pub use backend::*;
pub use check::*;
pub use endpoint::*;
use lb_common::features::Features;
pub use listen::*;
pub use location::*;
pub use scheduling::*;
use serde::{Deserialize, Serialize};
pub use service::*;
pub use slots::*;
use xxhash_rust::xxh3::xxh3_64;

use super::{Announce, ClusterConfig, SyncConfig};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub interfaces: Vec<At<String>>,
    pub xdp: XdpMode,
    pub claim: bool,
    pub http: Option<At<SocketAddr>>,
    pub announce: Option<Announce>,
    pub seed: Seed,
    pub max_flows: u32,
    /// The program first.
    pub notify: Option<Arc<[String]>>,
    pub cluster: Option<Arc<ClusterConfig>>,
    pub sync: Option<SyncConfig>,
    /// Sorted by name.
    pub services: Vec<Arc<ServiceConfig>>,
}

impl Config {
    pub fn is_clustered(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn features(&self) -> Features {
        let needs = self.services.iter().flat_map(|service| {
            [
                service.forward.is_nat().then_some(Features::NAT),
                service.schedules().then_some(Features::SCHEDULES),
                (service.has_key() || service.quic_id_length.is_some())
                    .then_some(Features::PAYLOADS),
            ]
        });
        needs.flatten().collect()
    }

    pub fn has_nat(&self) -> bool {
        self.services.iter().any(|service| service.forward.is_nat())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpMode {
    Auto,
    Native,
    Generic,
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

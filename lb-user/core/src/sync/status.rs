//! What `status` says of the peers.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SyncStatus {
    pub listen: SocketAddr,
    /// It has copied the peers' flows, or has given up waiting for them.
    pub ready: bool,
    pub peers: Vec<PeerStatus>,
    /// Entries sent to all peers together.
    pub sent: u64,
    /// Hosts that have called lately with another key.
    pub wrong_key_from: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerStatus {
    pub address: SocketAddr,
    pub state: PeerState,
    /// Why it is not connected.
    pub reason: Option<String>,
    /// Entries that it has sent, and those of them that found no room.
    pub received: u64,
    pub unstored: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PeerState {
    Connecting,
    Copying,
    Synced,
    Unreachable,
    WrongKey,
    WrongVersion,
}

impl PeerState {
    pub(super) fn is_connected(self) -> bool {
        matches!(self, Self::Copying | Self::Synced)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Copying => "copying",
            Self::Synced => "synced",
            Self::Unreachable => "unreachable",
            Self::WrongKey => "wrong key",
            Self::WrongVersion => "wrong version",
        }
    }
}

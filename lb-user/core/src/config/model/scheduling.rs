//! How a service chooses a backend.

use lb_common::key::KeyEnd;
use serde::{Deserialize, Serialize};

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

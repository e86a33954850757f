//! The keys below a cluster's prefix in etcd.

use std::fmt;

use serde::Serialize;

use super::SHARDS;
use crate::config::Endpoint;

/// Part of every key. It rises when a release could not share a cluster with the one before.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Member(String),
    /// Another host that wants this member's name.
    Rival(String),
    /// A member's `[sync]` address.
    Peer(String),
    Leader,
    Services,
    Drains,
    Registered(String, Endpoint),
    /// The backends that have a ruling.
    Ruled(usize),
    /// Those of the rulings that are not simply "up".
    Rulings(usize),
    Answer(String),
    Primaries,
    Holders,
    Dissent,
    Bulletin(String),
    Report(String, usize),
}

/// `None` deletes the key.
pub type Write = (Key, Option<Vec<u8>>);

impl Key {
    /// Every member watches the keys below this.
    pub const SHARED: &str = "shared/";
    /// Only the leader watches these.
    pub const REPORTS: &str = "reports/";
    pub const BULLETINS: &str = "reports/bulletins/";

    pub fn reports_of(node: &str) -> String {
        format!("reports/verdicts/{node}/")
    }

    pub fn with(self, value: &impl Serialize) -> Write {
        (self, Some(serde_json::to_vec(value).expect("records have text keys")))
    }

    /// `None` for a key that a later release has added.
    pub fn parse(text: &str) -> Option<Self> {
        let shard = |text: &str| text.parse().ok().filter(|shard| *shard < SHARDS);
        Some(match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            ["shared", "members", node] => Self::Member(node.into()),
            ["shared", "rivals", node] => Self::Rival(node.into()),
            ["shared", "peers", node] => Self::Peer(node.into()),
            ["shared", "leader"] => Self::Leader,
            ["shared", "services"] => Self::Services,
            ["shared", "drains"] => Self::Drains,
            ["shared", "registered", rest] => {
                let (service, endpoint) = rest.rsplit_once('/')?;
                Self::Registered(service.into(), Endpoint::parse(endpoint)?)
            }
            ["shared", "ruled", number] => Self::Ruled(shard(number)?),
            ["shared", "rulings", number] => Self::Rulings(shard(number)?),
            ["shared", "answers", question] => Self::Answer(question.into()),
            ["shared", "primaries"] => Self::Primaries,
            ["shared", "holders"] => Self::Holders,
            ["shared", "dissent"] => Self::Dissent,
            ["reports", "bulletins", node] => Self::Bulletin(node.into()),
            ["reports", "verdicts", rest] => {
                let (node, number) = rest.split_once('/')?;
                Self::Report(node.into(), shard(number)?)
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Member(node) => write!(f, "shared/members/{node}"),
            Self::Rival(node) => write!(f, "shared/rivals/{node}"),
            Self::Peer(node) => write!(f, "shared/peers/{node}"),
            Self::Leader => f.write_str("shared/leader"),
            Self::Services => f.write_str("shared/services"),
            Self::Drains => f.write_str("shared/drains"),
            Self::Registered(service, endpoint) => {
                write!(f, "shared/registered/{service}/{endpoint}")
            }
            Self::Ruled(shard) => write!(f, "shared/ruled/{shard}"),
            Self::Rulings(shard) => write!(f, "shared/rulings/{shard}"),
            Self::Answer(question) => write!(f, "shared/answers/{question}"),
            Self::Primaries => f.write_str("shared/primaries"),
            Self::Holders => f.write_str("shared/holders"),
            Self::Dissent => f.write_str("shared/dissent"),
            Self::Bulletin(node) => write!(f, "{}{node}", Self::BULLETINS),
            Self::Report(node, shard) => write!(f, "{}{shard}", Self::reports_of(node)),
        }
    }
}

//! Whether this balancer asks for traffic, and for which addresses. It forwards whatever comes
//! either way.

mod addresses;

use std::{collections::BTreeSet, fmt, net::IpAddr};

pub use addresses::{listened, routable};
use serde::{Deserialize, Serialize};

use crate::text::count;

/// Why a balancer asks for no traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Drained,
    Unsynced,
    Isolated,
    Uninformed,
    NoLink,
    Leaving,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Drained => "it is drained, until `turnout enable --self`",
            Self::Unsynced => "it has yet to copy its peers' flows",
            Self::Isolated => "it reaches none of the backends that other members reach",
            Self::Uninformed => "it has yet to read its cluster's services",
            Self::NoLink => "none of its interfaces is up",
            Self::Leaving => "it is being detached",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    reasons: BTreeSet<Reason>,
    /// The flow table has been in use, and so is not a newcomer's.
    is_seasoned: bool,
}

impl Standing {
    /// For a controller that adopts the data plane of one whose reasons were `before`. Those that
    /// it can see for itself are left for it to find.
    pub fn inherited(before: &BTreeSet<Reason>) -> Self {
        let reasons = before.iter().copied().filter(|reason| *reason == Reason::Isolated).collect();
        Self { reasons, is_seasoned: !before.contains(&Reason::Unsynced) }
    }

    /// Only a newcomer waits for its peers, or a restart would withdraw its routes.
    pub fn set(&mut self, reason: Reason, applies: bool) {
        if !applies {
            self.reasons.remove(&reason);
        } else if !(reason == Reason::Unsynced && self.is_seasoned) {
            self.reasons.insert(reason);
        }
    }

    /// The routers have been told of this standing.
    pub fn take_effect(&mut self) {
        self.is_seasoned |= self.is_serving();
    }

    pub fn is_serving(&self) -> bool {
        self.reasons.is_empty()
    }

    pub fn reasons(&self) -> &BTreeSet<Reason> {
        &self.reasons
    }
}

/// One line, such as `withdrawn: it is being detached`.
pub fn describe(reasons: &BTreeSet<Reason>) -> String {
    let reasons: Vec<_> = reasons.iter().map(Reason::to_string).collect();
    if reasons.is_empty() { "serving".into() } else { format!("withdrawn: {}", reasons.join("; ")) }
}

/// The standing, as `status` reports it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StandingStatus {
    pub serving: bool,
    pub withheld: BTreeSet<Reason>,
    /// `[announce]`'s, and the addresses that have a route in it.
    pub table: Option<u32>,
    pub announced: Vec<IpAddr>,
}

impl StandingStatus {
    /// Why this balancer should be sent no traffic.
    pub fn unfit(&self) -> Option<String> {
        (!self.serving).then(|| describe(&self.withheld))
    }
}

impl fmt::Display for StandingStatus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "this balancer is {}", describe(&self.withheld))?;
        let Some(table) = self.table.filter(|_| self.serving) else { return Ok(()) };
        write!(f, ", with {} in table {table}", count(self.announced.len(), "route"))
    }
}

#[cfg(test)]
mod tests {
    use super::{Reason::*, *};

    #[test]
    fn it_serves_once_every_reason_has_gone() {
        let mut standing = Standing::default();
        [Drained, Unsynced].into_iter().for_each(|reason| standing.set(reason, true));
        standing.take_effect();
        standing.set(Drained, false);
        assert_eq!(describe(standing.reasons()), "withdrawn: it has yet to copy its peers' flows");
        standing.set(Unsynced, false);
        assert!(standing.is_serving());
    }

    #[test]
    fn only_a_newcomer_waits_for_its_peers() {
        let waits = |mut standing: Standing| {
            standing.set(Unsynced, true);
            !standing.is_serving()
        };
        let mut served = Standing::default();
        assert!(waits(served.clone()));
        served.take_effect();
        assert!(!waits(served));
        assert!(!waits(Standing::inherited(&[Drained].into())));
        assert!(waits(Standing::inherited(&[Unsynced].into())));
    }

    #[test]
    fn a_restart_does_not_end_an_isolation() {
        let standing = Standing::inherited(&[Isolated, NoLink, Leaving].into());
        assert_eq!(*standing.reasons(), [Isolated].into());
    }
}

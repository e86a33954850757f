//! From the results of one check on one address to a verdict.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{config::Check, table::Portion};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Up,
    /// It passes, but asks for only this part of its share. None at all means "draining".
    Loaded(Portion),
    /// With the reason, as an operator reads it.
    Down(Arc<str>),
}

impl Health {
    pub fn is_up(&self) -> bool {
        !matches!(self, Self::Down(_))
    }

    /// How much of its share the backend should get.
    pub fn portion(&self) -> Portion {
        match self {
            Self::Up => Portion::WHOLE,
            Self::Loaded(portion) => *portion,
            Self::Down(_) => Portion::NONE,
        }
    }

    /// What two checks say together. Of two reasons for being down, this one stays.
    #[must_use]
    pub fn least(self, other: &Self) -> Self {
        let rank = |health: &Self| (health.is_up(), health.portion());
        if rank(other) < rank(&self) { other.clone() } else { self }
    }
}

/// One check of one address. Services that ask for the same probe share it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Probe {
    pub address: IpAddr,
    pub check: Check,
}

/// Changes its verdict after `rise` passes or `fall` failures in a row.
#[derive(Clone, Debug)]
pub struct Tracker {
    rise: u32,
    fall: u32,
    verdict: Option<Health>,
    contrary_results: u32,
}

impl Tracker {
    /// Without a known verdict, the first result decides.
    pub fn new(check: &Check, known: Option<Health>) -> Self {
        Self { rise: check.rise, fall: check.fall, verdict: known, contrary_results: 0 }
    }

    /// Returns the verdict if this result changed it, or changed the reason for being down.
    pub fn record(&mut self, result: Health) -> Option<Health> {
        if self.verdict.as_ref().is_some_and(|verdict| verdict.is_up() != result.is_up()) {
            self.contrary_results += 1;
            if self.contrary_results < if result.is_up() { self.rise } else { self.fall } {
                return None;
            }
        }
        self.contrary_results = 0;
        let previous = self.verdict.replace(result.clone());
        (previous != self.verdict).then_some(result)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::config::CheckKind;

    /// `+` is up, and a letter is down for that reason.
    fn health(symbol: char) -> Health {
        if symbol == '+' { Health::Up } else { Health::Down(symbol.to_string().into()) }
    }

    #[test]
    fn verdicts_follow_results_in_a_row() {
        let second = Duration::from_secs(1);
        let check = Check {
            kind: CheckKind::Ping,
            interval: second,
            timeout: second,
            rise: 2,
            fall: 3,
            follows_backend_port: false,
        };
        for (known, results, verdicts) in [
            (None, "++", "+."),
            (None, "aa", "a."),
            (None, "+aaa++", "+..a.+"),
            (Some('+'), "+aa+aa+", "......."),
            (Some('+'), "abc", "..c"),
            (Some('a'), "+a+a++", ".....+"),
            (Some('a'), "abb+c", ".b..c"),
        ] {
            let mut tracker = Tracker::new(&check, known.map(health));
            let got: Vec<_> = results.chars().map(|r| tracker.record(health(r))).collect();
            let expected: Vec<_> =
                verdicts.chars().map(|v| (v != '.').then(|| health(v))).collect();
            assert_eq!(got, expected, "from {known:?} through {results}");
        }
    }
}

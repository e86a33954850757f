//! Whom to believe, among Redis Sentinels.

use std::{collections::BTreeSet, net::SocketAddr};

/// What one sentinel says.
#[derive(Clone, Debug, PartialEq)]
pub struct Vote {
    pub primary: SocketAddr,
    /// Each failover raises it.
    pub epoch: u64,
    /// Those that it can reach.
    pub replicas: Vec<SocketAddr>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Doubt {
    #[error("only {answering} of {listed} sentinels answer")]
    TooFew { answering: usize, listed: usize },
    #[error("only {agreeing} of {listed} sentinels name the newest primary, {primary}")]
    Split { agreeing: usize, listed: usize, primary: SocketAddr },
}

/// The primary that most of all `votes` name, unless any knows of a later one. One that does is
/// enough to stop writes to the old primary, since a failover is under way by then.
pub fn believe(votes: &[Option<Vote>]) -> Result<SocketAddr, Doubt> {
    let (given, listed) = (|| votes.iter().flatten(), votes.len());
    let agreeing = |primary| given().filter(|vote| vote.primary == primary).count();
    let newest = given().max_by_key(|vote| (vote.epoch, agreeing(vote.primary)));
    match newest.filter(|_| 2 * given().count() > listed) {
        None => Err(Doubt::TooFew { answering: given().count(), listed }),
        Some(&Vote { primary, .. }) if 2 * agreeing(primary) > listed => Ok(primary),
        Some(&Vote { primary, .. }) => {
            Err(Doubt::Split { agreeing: agreeing(primary), listed, primary })
        }
    }
}

/// Those that any sentinel reaches that agrees on the primary. Their checks say the rest.
pub fn replicas(votes: &[Option<Vote>], primary: SocketAddr) -> BTreeSet<SocketAddr> {
    let agreeing = votes.iter().flatten().filter(|vote| vote.primary == primary);
    agreeing
        .flat_map(|vote| &vote.replicas)
        .copied()
        .filter(|replica| *replica != primary)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a vote: the primary's port and the epoch, or `-` for none.
    fn believed(words: &str) -> Option<u16> {
        let vote = |word: &str| {
            let (port, epoch) = word.split_once('@')?;
            let primary = ([10, 0, 0, 1], port.parse().unwrap()).into();
            Some(Vote { primary, epoch: epoch.parse().unwrap(), replicas: Vec::new() })
        };
        believe(&words.split(' ').map(vote).collect::<Vec<_>>()).ok().map(|primary| primary.port())
    }

    #[test]
    fn a_majority_of_all_that_are_listed_counts_at_the_newest_epoch() {
        for (votes, primary) in [
            ("1@0", Some(1)),
            ("1@0 1@0 -", Some(1)),
            ("1@0 - -", None),
            ("1@0 1@0 - -", None),
            ("1@0 2@1 2@1", Some(2)),
            ("1@0 1@0 2@1", None),
            ("1@4 2@4 1@4", Some(1)),
            ("1@0 1@3 2@2", Some(1)),
        ] {
            assert_eq!(believed(votes), primary, "{votes}");
        }
    }
}

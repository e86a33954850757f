//! Whether a member reaches none of the backends that the others reach.

use std::time::Duration;

use super::{Ledger, Opinion, Survey};

/// For a service without checks, where only a next hop can fail.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// The fault that cuts a member off from its backends may cut it off from etcd too, and checks
/// take longer to fail than a lease. So the others' last word counts for this many waits more.
const WAITS_OF_GRACE: u32 = 3;

/// Times count from any fixed moment.
#[derive(Default)]
pub struct Isolation {
    since: Option<Duration>,
}

impl Isolation {
    /// `None` while it is too soon to say, since the first member to see the last backend fail is
    /// not the one at fault. `ledger` is up to date until `lease_end`.
    pub fn judge(
        &mut self,
        survey: &Survey,
        ledger: &Ledger,
        lease_end: Duration,
        now: Duration,
    ) -> Option<bool> {
        let patience = patience(survey, ledger).filter(|patience| {
            self.since.is_some() || now <= lease_end + *patience * WAITS_OF_GRACE
        });
        self.since = patience.map(|_| self.since.unwrap_or(now));
        match self.since.zip(patience) {
            Some((since, patience)) => (now >= since + patience).then_some(true),
            None => Some(false),
        }
    }
}

/// How long the others may take to see what this member sees. `None` if it is not alone in that.
fn patience(survey: &Survey, ledger: &Ledger) -> Option<Duration> {
    let mut longest = None;
    for service in &survey.services {
        let checks = &service.config.checks;
        for backend in &service.backends {
            match backend.opinion {
                Opinion::Up | Opinion::Resting if !checks.is_empty() => return None,
                Opinion::Down(_) | Opinion::Unreachable(_)
                    if ledger.ruling(backend.id).is_some_and(|it| it.health.is_up()) =>
                {
                    let rounds = checks.iter().map(|check| check.interval * 2 + check.timeout);
                    longest = longest.max(Some(rounds.fold(LEAST_PATIENCE, Duration::max)));
                }
                _ => {}
            }
        }
    }
    longest.filter(|_| ledger.members.len() > 1)
}

//! The chance that a new flow goes to a backend that is alive.
//!
//! Backends fail and recover on their own, after exponential times. The balancer knows only its
//! checks' verdicts, which turn once the truth has been otherwise for a fixed time.

use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{Result, pool::Pool};
use crate::config::{Check, CheckKind, Role, ServiceConfig, WhenDown};

/// One backend's mean times, both above zero.
#[derive(Clone, Copy)]
pub struct Lifetimes {
    pub to_failure: Duration,
    pub to_repair: Duration,
}

#[derive(Serialize)]
pub struct Availability {
    pub service: f64,
    /// The share of the time that one backend is alive.
    pub backend: f64,
    /// The share of the time that the service counts as down.
    pub below_min_up: f64,
    pub min_up: u16,
    /// `None` if no check notices a host that falls silent.
    pub detection_seconds: Option<f64>,
    pub return_seconds: Option<f64>,
}

impl Availability {
    pub(super) fn of(service: &ServiceConfig, pool: &Pool, lifetimes: Lifetimes) -> Result<Self> {
        let delays = Delays::of(&service.checks);
        let backend = Verdicts::of(lifetimes, delays);
        let shards = Shards::of(service, pool)?;
        let (healthy, min_up) = (backend.healthy, usize::from(service.min_up));
        let paired = 1.0 - (1.0 - healthy).powi(2);
        let fewer = |than, singles, pairs| fewer_than(than, [(singles, healthy), (pairs, paired)]);

        // A flow goes to a backend that fails its checks only while the service is down. So for the
        // backend whose turn it is: the chance that the others are too few, if it fails them.
        let Shards { singles, pairs, paired_share } = shards;
        let for_single = fewer(min_up, singles.saturating_sub(1), pairs);
        let others = |than| fewer(than, singles, pairs.saturating_sub(1));
        let for_pair = healthy * others(min_up - 1) + (1.0 - healthy) * others(min_up);
        let too_few = (1.0 - paired_share) * for_single + paired_share * for_pair;
        let to_unhealthy = (1.0 - healthy) * too_few;
        let below_min_up = fewer(min_up, singles, pairs);
        Ok(Self {
            service: match service.when_down {
                WhenDown::Spread => {
                    (1.0 - to_unhealthy) * backend.alive_if_healthy
                        + to_unhealthy * backend.alive_if_not
                }
                WhenDown::Reject | WhenDown::Drop => {
                    (1.0 - below_min_up) * backend.alive_if_healthy
                }
            },
            backend: healthy * backend.alive_if_healthy + (1.0 - healthy) * backend.alive_if_not,
            below_min_up,
            min_up: service.min_up,
            detection_seconds: delays.map(|delays| delays.down),
            return_seconds: delays.map(|delays| delays.up),
        })
    }
}

/// Mean seconds from a failure or a repair to the verdict.
#[derive(Clone, Copy)]
struct Delays {
    down: f64,
    up: f64,
}

impl Delays {
    /// For a host that falls silent, so that each try lasts its whole timeout and delays the next.
    fn of(checks: &[Check]) -> Option<Self> {
        let delays = |check: &Check| {
            let (interval, timeout) = (check.interval.as_secs_f64(), check.timeout.as_secs_f64());
            let failing = interval.max(timeout);
            Self {
                down: interval / 2.0 + f64::from(check.fall - 1) * failing + timeout,
                up: failing / 2.0 + f64::from(check.rise - 1) * interval,
            }
        };
        // Silence passes a UDP check.
        let heeded = checks.iter().filter(|check| !matches!(check.kind, CheckKind::Udp { .. }));
        heeded.map(delays).reduce(|a, b| Self { down: a.down.min(b.down), up: a.up.max(b.up) })
    }
}

/// One backend's chances.
struct Verdicts {
    healthy: f64,
    alive_if_healthy: f64,
    alive_if_not: f64,
}

impl Verdicts {
    fn of(lifetimes: Lifetimes, delays: Option<Delays>) -> Self {
        let (life, outage) =
            (lifetimes.to_failure.as_secs_f64(), lifetimes.to_repair.as_secs_f64());
        let Delays { down, up } = delays.unwrap_or(Delays { down: f64::INFINITY, up: 0.0 });
        // A healthy spell is rounds of a life and an outage, cut short at `down`, until an outage
        // lasts that long: e^(down / outage) of them. An unhealthy spell is the same in reverse.
        let cut_short = |mean: f64, at: f64| -mean * (-at / mean).exp_m1();
        let (unnoticed, unused) = (cut_short(outage, down), cut_short(life, up));
        let (healthy_round, unhealthy_round) = (life + unnoticed, outage + unused);
        let odds_against = unhealthy_round / healthy_round * (up / life - down / outage).exp();
        Self {
            healthy: 1.0 / (1.0 + odds_against),
            alive_if_healthy: life / healthy_round,
            alive_if_not: unused / unhealthy_round,
        }
    }
}

/// What counts towards `min_up`: backends and backups alike, or a shard with its own backup as one.
struct Shards {
    singles: usize,
    pairs: usize,
    /// Of the flows, while the service is down.
    paired_share: f64,
}

impl Shards {
    /// Asks a real balancer whose backends are all down, as it then tries each that counts.
    fn of(service: &ServiceConfig, pool: &Pool) -> Result<Self> {
        let mut pool = pool.clone();
        pool.backends.iter_mut().for_each(|backend| backend.is_down = true);
        let offline = pool.start(service.scheduler)?;
        let down = &offline.balancer.services()[0];

        let stand_ins = service.backends.iter().filter(|it| it.role() == Role::StandIn);
        let backed: FxHashSet<_> =
            stand_ins.filter(|it| it.weight > 0).map(|it| &it.slots).collect();
        let tried =
            down.members_in_order().zip(&service.backends).filter(|(it, _)| it.1.takes_new());
        let (pairs, singles): (Vec<_>, Vec<_>) =
            tried.partition(|(_, it)| it.role() == Role::Primary && backed.contains(&it.slots));
        let pairs: FxHashSet<_> = pairs.into_iter().map(|((number, _), _)| number).collect();
        let paired_slots = down.state.table.iter().filter(|owner| pairs.contains(owner)).count();
        Ok(Self {
            singles: singles.len(),
            pairs: pairs.len(),
            paired_share: paired_slots as f64 / down.state.table.len() as f64,
        })
    }
}

/// The chance that fewer than `limit` are up, in groups of so many that each have that chance.
fn fewer_than(limit: usize, groups: [(usize, f64); 2]) -> f64 {
    // By how many are up so far, from -1 on.
    let mut chances: Vec<_> = (0..=limit).map(|place| f64::from(place == 1)).collect();
    for chance in groups.into_iter().flat_map(|(count, chance)| std::iter::repeat_n(chance, count))
    {
        for place in (1..=limit).rev() {
            chances[place] = chances[place] * (1.0 - chance) + chances[place - 1] * chance;
        }
    }
    chances.iter().sum::<f64>().min(1.0)
}

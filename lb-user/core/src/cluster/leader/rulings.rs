//! From the members' opinions to one ruling on each backend.

use std::{sync::Arc, time::Duration};

use rustc_hash::FxHashMap;

use super::{Decision, Inbox};
use crate::{
    checks::health::Health,
    cluster::{BackendId, Ledger, Opinion, Ruling, SHARDS, Sighting, Survey},
    config::Role,
    table::Portion,
};

pub(super) type Rulings = [FxHashMap<BackendId, Ruling>; SHARDS];

/// The first step of a slow start.
const SEEDLING: Portion = Portion(1);

#[derive(Default)]
pub(super) struct Judge {
    /// For each backend in a slow start: when this leader first saw it so, and how far it was.
    growing: FxHashMap<BackendId, (Duration, Portion)>,
}

/// The members' opinions of one backend. One that does not have the backend abstains.
#[derive(Clone, Default)]
struct Votes<'a> {
    /// Of those that have the leader's backends, and so say "up" by listing nothing.
    listed: usize,
    pending: usize,
    resting: usize,
    down: usize,
    unreachable: usize,
    reason: Option<&'a Arc<str>>,
}

impl Judge {
    pub fn rule(
        &mut self,
        ledger: &Ledger,
        inbox: &Inbox,
        survey: &Survey,
        now: Duration,
        decision: &mut Decision,
    ) -> Rulings {
        let (votes, peers) = tally(ledger, inbox, survey);
        let mut rulings: Rulings = std::array::from_fn(|_| FxHashMap::default());
        let was_growing = std::mem::take(&mut self.growing);
        for service in &survey.services {
            // In a new service, no backend is newer than another.
            let is_new = service.backends.iter().all(|it| ledger.ruling(it.id).is_none());
            for (backend, config) in service.backends.iter().zip(&service.config.backends) {
                let (id, standing) = (backend.id, ledger.ruling(backend.id));
                let votes = votes.get(&id).cloned().unwrap_or_default();
                let Some(mut ruling) =
                    votes.ruling(peers[id.shard()], ledger.members.len(), backend, standing)
                else {
                    continue;
                };
                let is_fit = ruling.health.is_up() && config.weight > 0 && !backend.is_drained;
                ruling.grown = match service.config.slow_start {
                    Some(_) if config.role() != Role::Primary => Portion::WHOLE,
                    Some(_) if !is_fit => SEEDLING,
                    Some(span) if !is_new => {
                        let so_far = standing.map_or(SEEDLING, |standing| standing.grown);
                        let start = was_growing.get(&id).copied().unwrap_or((now, so_far));
                        self.grow(id, start, span, now, decision)
                    }
                    _ => Portion::WHOLE,
                };
                rulings[id.shard()].insert(id, ruling);
            }
        }
        rulings
    }

    /// Steps fall on multiples of their length, so all that grow at once share each write.
    fn grow(
        &mut self,
        backend: BackendId,
        (since, from): (Duration, Portion),
        span: Duration,
        now: Duration,
        decision: &mut Decision,
    ) -> Portion {
        let step = (span.as_nanos() / u128::from(Portion::WHOLE.0 - SEEDLING.0)).max(1);
        let grown = u128::from(from.0) + now.as_nanos() / step - since.as_nanos() / step;
        if grown >= Portion::WHOLE.0.into() {
            return Portion::WHOLE;
        }
        self.growing.insert(backend, (since, from));
        decision.again_at(now + Duration::from_nanos_u128(step - now.as_nanos() % step));
        Portion(grown as u8)
    }
}

/// With, for each shard, how many members have the same backends in it as the leader.
fn tally<'a>(
    ledger: &'a Ledger,
    inbox: &'a Inbox,
    survey: &Survey,
) -> (FxHashMap<BackendId, Votes<'a>>, [usize; SHARDS]) {
    let (mut all, mut peers) = (FxHashMap::<_, Votes>::default(), [0; SHARDS]);
    for (shard, roster) in survey.rosters().into_iter().enumerate() {
        for report in inbox.reports(shard, ledger) {
            let is_peer = usize::from(report.roster == roster);
            peers[shard] += is_peer;
            for (opinion, backends) in &report.exceptions {
                for id in backends {
                    let votes = all.entry(*id).or_default();
                    votes.listed += is_peer;
                    match opinion {
                        Opinion::Up => {}
                        Opinion::Pending => votes.pending += 1,
                        Opinion::Resting => votes.resting += 1,
                        Opinion::Down(reason) | Opinion::Unreachable(reason) => {
                            votes.down += 1;
                            votes.unreachable +=
                                usize::from(matches!(opinion, Opinion::Unreachable(_)));
                            // The reason stays while anyone gives it, to spare a write.
                            let is_standing = |it: &Ruling| matches!(&it.health, Health::Down(it) if it == reason);
                            if votes.reason.is_none() || ledger.ruling(*id).is_some_and(is_standing)
                            {
                                votes.reason = Some(reason);
                            }
                        }
                    }
                }
            }
        }
    }
    (all, peers)
}

impl Votes<'_> {
    /// Where abstentions leave it open, the `standing` ruling stays. With none, each member goes by
    /// its own check for now.
    fn ruling(
        &self,
        peers: usize,
        members: usize,
        seen: &Sighting,
        standing: Option<&Ruling>,
    ) -> Option<Ruling> {
        let up = peers.saturating_sub(self.listed) + self.resting;
        let is_most = |count: usize| 2 * count > members;
        let is_down = match standing {
            _ if is_most(self.down) => true,
            _ if up > 0 && 2 * up >= members => false,
            None if self.pending == 0 && is_most(up + self.down) => self.down > up,
            standing => return standing.cloned(),
        };
        let health = match self.reason {
            Some(reason) if is_down => Health::Down(reason.clone()),
            _ if is_most(self.resting) => Health::Loaded(Portion::NONE),
            _ if seen.load.is_any() && seen.load != Portion::WHOLE => Health::Loaded(seen.load),
            _ => Health::Up,
        };
        Some(Ruling { health, is_reachable: !is_most(self.unreachable), grown: Portion::WHOLE })
    }
}

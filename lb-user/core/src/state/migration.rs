//! The fewest of Redis's slots that must move to even out a service whose backends have changed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use lb_common::key::REDIS_SLOTS;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::config::{BackendConfig, Role, Scheduler, ServiceConfig, Slots};

#[derive(Debug, Serialize, Deserialize)]
pub struct Migration {
    pub moved_slots: usize,
    pub moves: Vec<Move>,
    /// In the file's order.
    pub backends: Vec<Assignment>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Move {
    pub slots: String,
    pub from: String,
    pub to: String,
}

/// What a backend's `slots` would be.
#[derive(Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub name: String,
    pub slots: String,
}

fn primaries(service: &ServiceConfig) -> impl Iterator<Item = &BackendConfig> {
    service.backends.iter().map(|backend| &backend.value).filter(|it| it.role() == Role::Primary)
}

/// Those that are meant to have slots.
fn holders(service: &ServiceConfig) -> impl Iterator<Item = &BackendConfig> {
    primaries(service).filter(|backend| backend.weight > 0)
}

impl Migration {
    /// `None` unless a backend joins or leaves, and `new` has other ranges than these.
    pub(crate) fn between(old: &ServiceConfig, new: &ServiceConfig) -> Option<Self> {
        let names = |service| holders(service).map(|it| &it.name).collect::<BTreeSet<_>>();
        let is_unfinished = primaries(new).any(|it| (it.weight == 0) != it.slots.is_empty());
        if (old.scheduler, new.scheduler) != (Scheduler::Slots, Scheduler::Slots)
            || names(new).is_empty()
            || (names(old) == names(new) && !is_unfinished)
        {
            return None;
        }
        let mut before = vec![""; REDIS_SLOTS as usize];
        for backend in primaries(old) {
            backend.slots.iter().for_each(|slot| before[usize::from(slot)] = &backend.name);
        }
        let after = rebalance(&before, holders(new).map(|it| &*it.name).collect());

        let (mut owned, mut moves) =
            (FxHashMap::<_, Vec<u16>>::default(), BTreeMap::<_, Vec<u16>>::new());
        for ((from, to), slot) in before.into_iter().zip(after).zip(0..) {
            owned.entry(to).or_default().push(slot);
            if from != to {
                moves.entry((from, to)).or_default().push(slot);
            }
        }
        let slots = |name: &str| owned.get(name).into_iter().flatten().copied().collect::<Slots>();
        if primaries(new).all(|backend| backend.slots == slots(&backend.name)) {
            return None;
        }
        let by_slots: FxHashMap<_, _> = primaries(new).map(|it| (&it.slots, &it.name)).collect();
        let backends = new.backends.iter().filter_map(|backend| {
            let primary = match backend.role() {
                Role::Primary => &backend.name,
                Role::StandIn => by_slots.get(&backend.slots)?,
                Role::Backup => return None,
            };
            Some(Assignment { name: backend.name.clone(), slots: slots(primary).to_string() })
        });
        Some(Self {
            backends: backends.collect(),
            moved_slots: moves.values().map(Vec::len).sum(),
            moves: (moves.into_iter())
                .map(|((from, to), slots)| Move {
                    slots: Slots::from_iter(slots).to_string(),
                    from: from.into(),
                    to: to.into(),
                })
                .collect(),
        })
    }
}

/// Each slot's owner afterwards. A backend keeps its first slots up to its quota, and those that
/// have the most get the quotas that are one larger.
fn rebalance<'a>(before: &[&'a str], mut holders: Vec<&'a str>) -> Vec<&'a str> {
    let mut counts = FxHashMap::<&str, usize>::default();
    before.iter().for_each(|name| *counts.entry(name).or_default() += 1);
    holders.sort_by_key(|name| Reverse(counts.get(name)));
    let (each, larger) = (before.len() / holders.len(), before.len() % holders.len());
    let mut room: FxHashMap<_, _> = holders
        .iter()
        .zip(0..)
        .map(|(name, nth)| (*name, each + usize::from(nth < larger)))
        .collect();

    let kept: Vec<_> = (before.iter())
        .map(|name| {
            room.get_mut(name).filter(|room| **room > 0).map(|room| *room -= 1).and(Some(*name))
        })
        .collect();
    let mut takers = holders.iter().flat_map(|name| std::iter::repeat_n(*name, room[name]));
    kept.into_iter().filter_map(|kept| kept.or_else(|| takers.next())).collect()
}

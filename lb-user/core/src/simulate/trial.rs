//! One scheduler, before and after the change.

use std::hint::black_box;

use lb_common::image::Number;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{
    Offline, Result, Stopwatch, Traffic,
    pool::{Entry, Pool},
};
use crate::{
    config::Scheduler,
    state::Migration,
    table::{Fills, Portion},
};

/// The fastest of these counts, as the others were disturbed.
const TIMINGS: usize = 3;

#[derive(Serialize)]
pub struct Outcome {
    pub scheduler: Scheduler,
    /// For `slots`, if the change is to the file.
    pub ranges: Option<Ranges>,
    /// The most flows that a backend has, over those that its weight is due.
    pub spread_before: f64,
    pub spread: f64,
    /// The flows whose slot names another backend afterwards. `None` without a hash, since
    /// nothing then says where a flow would go if it came again.
    pub moved: Option<u32>,
    pub moved_share: Option<f64>,
    /// What must move for every backend to have exactly its due, before and after.
    pub least_share: f64,
    pub fill_seconds: f64,
    /// Afterwards, fewer backends are healthy than `min_up`.
    pub is_down: bool,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ranges {
    /// The file gives none, so they are split evenly again.
    SplitAnew,
    /// The file has those that `plan` prints.
    Migrated,
}

pub(super) struct Trial<'a> {
    pub before: &'a Pool<'a>,
    pub after: &'a Pool<'a>,
    pub traffic: Traffic,
    pub stopwatch: Stopwatch<'a>,
}

impl Trial<'_> {
    pub fn run(&self, scheduler: Scheduler) -> Result<Vec<Outcome>> {
        if scheduler == Scheduler::Slots {
            return self.run_slots();
        }
        let before = self.before.without_slots().start(scheduler)?;
        Ok(vec![self.compare(&before, &self.after.without_slots().start(scheduler)?, None)])
    }

    fn run_slots(&self) -> Result<Vec<Outcome>> {
        let before = self.before.start(Scheduler::Slots)?;
        let compare = |after: &Pool, ranges| -> Result<Outcome> {
            Ok(self.compare(&before, &after.start(Scheduler::Slots)?, ranges))
        };
        if self.after.backends.iter().any(|backend| backend.is_down) {
            return Ok(vec![compare(self.after, None)?]);
        }
        let split_anew = compare(&self.after.without_slots(), Some(Ranges::SplitAnew))?;

        // As a user would: write down the ranges in force, make the change, and paste the plan's.
        let old = &before.balancer.services()[0].config;
        let in_force = |it: &Entry| Some(old.backends.get(usize::from(it.id))?.slots.to_string());
        let draft = self.after.with_slots(|it| in_force(it).unwrap_or_default());
        let migration = Migration::between(old, &draft.config(Scheduler::Slots)?.services[0]);
        let planned = migration.into_iter().flat_map(|migration| migration.backends);
        let planned: FxHashMap<_, _> = planned.map(|it| (it.name, it.slots)).collect();
        let migrated = draft.with_slots(|it| planned.get(&it.name).unwrap_or(&it.slots).clone());
        Ok(vec![split_anew, compare(&migrated, Some(Ranges::Migrated))?])
    }

    fn compare(&self, before: &Offline, after: &Offline, ranges: Option<Ranges>) -> Outcome {
        let ids = self.before.backends.len() + 1;
        let (mut old, mut new) = (Tally::new(before, ids), Tally::new(after, ids));
        let places = self.traffic.place(before).zip(self.traffic.place(after));
        let moved: u32 = places.map(|(from, to)| u32::from(old.add(from) != new.add(to))).sum();

        let service = &after.balancer.services()[0];
        let (scheduler, total) = (service.config.scheduler, f64::from(self.traffic.count()));
        let moved = scheduler.hashes().then_some(moved);
        Outcome {
            scheduler,
            ranges,
            spread_before: old.spread(total),
            spread: new.spread(total),
            moved,
            moved_share: moved.map(|moved| f64::from(moved) / total),
            least_share: old.due.iter().zip(&new.due).map(|(old, new)| (new - old).max(0.0)).sum(),
            fill_seconds: self.fill_seconds(after),
            is_down: service.is_down,
        }
    }

    fn fill_seconds(&self, offline: &Offline) -> f64 {
        let (service, seed) = (&offline.balancer.services()[0], offline.balancer.config().seed);
        let portions = service.members_in_order().map(|(_, member)| member.portion);
        let portions: Vec<_> = [Portion::NONE].into_iter().chain(portions).collect();
        let numbers: Vec<_> = (0..).map(Number).take(portions.len()).collect();
        let fill = || {
            black_box(Fills::of(&service.config, seed).draw(&service.config, &portions, &numbers));
        };
        let times = (0..TIMINGS).map(|_| (self.stopwatch)(&fill).as_secs_f64());
        times.fold(f64::INFINITY, f64::min)
    }
}

/// Goes by the backends' ids, as their numbers differ between two balancers.
struct Tally {
    /// By number.
    ids: Vec<usize>,
    flows: Vec<u32>,
    /// The share that its weight earns, if it takes flows.
    due: Vec<f64>,
}

impl Tally {
    fn new(offline: &Offline, count: usize) -> Self {
        let state = &offline.balancer.services()[0].state;
        let (mut ids, mut due) = (vec![0; state.members.len()], vec![0.0; count]);
        let total: f64 = state.members().map(|(_, it)| f64::from(it.portion.of(it.weight))).sum();
        for (number, member) in state.members() {
            let id = usize::from(Entry::id_at(member.address));
            (ids[number.index()], due[id]) =
                (id, f64::from(member.portion.of(member.weight)) / total);
        }
        Self { ids, flows: vec![0; count], due }
    }

    /// Returns the backend's id.
    fn add(&mut self, number: Number) -> usize {
        let id = self.ids[number.index()];
        self.flows[id] += 1;
        id
    }

    fn spread(&self, total: f64) -> f64 {
        let takers = self.flows.iter().zip(&self.due).filter(|(_, due)| **due > 0.0);
        takers.map(|(flows, due)| f64::from(*flows) / (due * total)).fold(0.0, f64::max)
    }
}

//! What decisions are told about the world outside.

use std::net::IpAddr;

use lb_common::shared::Shared;
use rustc_hash::FxHashMap;

use crate::{
    checks::{
        health::{Health, Probe},
        itinerary::{Routed, Via},
    },
    config::{At, Check, Forward},
    network::{Network, NextHop, NoPath},
    time::Moment,
};

pub trait Facts {
    /// `None` until a check has failed or all have passed.
    fn health(&self, backend: IpAddr, checks: &[Routed]) -> Option<Health>;

    fn next_hop(
        &self,
        backend: IpAddr,
        forward: Forward,
        interfaces: &[At<String>],
    ) -> Result<NextHop, NoPath>;

    fn network(&self) -> &Network;

    /// When a packet last found no room in the flow table, by its slot's failure cell.
    fn failed_record(&self, cell: u32) -> Moment;
}

/// The facts as they are.
#[derive(Clone, Copy)]
pub struct Observed<'a> {
    pub verdicts: &'a Verdicts,
    pub network: &'a Network,
    pub failures: &'a [Shared],
}

impl Facts for Observed<'_> {
    fn health(&self, backend: IpAddr, checks: &[Routed]) -> Option<Health> {
        let mut all_passed = Some(Health::Up);
        for (via, check) in checks {
            match self.verdicts.get(backend, *via, check) {
                Some(up) if up.is_up() => all_passed = all_passed.map(|all| all.least(up)),
                Some(down) => return Some(down.clone()),
                None => all_passed = None,
            }
        }
        all_passed
    }

    fn next_hop(
        &self,
        backend: IpAddr,
        forward: Forward,
        interfaces: &[At<String>],
    ) -> Result<NextHop, NoPath> {
        self.network.next_hop(backend, forward, interfaces)
    }

    fn network(&self) -> &Network {
        self.network
    }

    fn failed_record(&self, cell: u32) -> Moment {
        Moment(self.failures.get(cell as usize).map_or(0, Shared::load))
    }
}

/// The latest verdict of each probe that runs.
#[derive(Clone, Default)]
pub struct Verdicts(FxHashMap<(IpAddr, Option<Via>), Vec<Verdict>>);

type Verdict = (Check, Option<Health>);

impl Verdicts {
    fn get(&self, backend: IpAddr, via: Option<Via>, check: &Check) -> Option<&Health> {
        self.0.get(&(backend, via))?.iter().find(|(known, _)| known == check)?.1.as_ref()
    }

    /// Keeps the verdicts of the `wanted` probes, and starts new ones from the health given.
    pub fn follow(&mut self, wanted: &FxHashMap<Probe, Option<Health>>) {
        let old = std::mem::take(self);
        for (Probe { address, check, via }, start) in wanted {
            let health = old.get(*address, *via, check).or(start.as_ref()).cloned();
            // Most have one check, where a first push would make room for four.
            let checks = self.0.entry((*address, *via)).or_insert_with(|| Vec::with_capacity(1));
            checks.push((check.clone(), health));
        }
    }

    /// Ignores a probe that was stopped while its verdict was on the way.
    pub fn record(&mut self, probe: &Probe, health: Health) {
        let mut known = self.0.get_mut(&(probe.address, probe.via)).into_iter().flatten();
        if let Some((_, verdict)) = known.find(|(check, _)| *check == probe.check) {
            *verdict = Some(health);
        }
    }

    pub fn all_known(&self) -> bool {
        self.0.values().flatten().all(|(_, health)| health.is_some())
    }
}

//! What a reload would change.

mod changes;

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use changes::{service_changes, top_level_changes};
use serde::{Deserialize, Serialize};

use crate::{
    checks::{health::Health, itinerary::Routed},
    config::{At, Forward, ServiceConfig, XdpMode, gaps},
    flows::{Sizes, Tables},
    network::{Network, NextHop, NoPath},
    state::{
        Balancer, Blueprint, Migration, ReloadError, Scope, Service, breaking_key, facts::Facts,
        predecessors,
    },
    time::{Moment, Now},
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Of the top-level keys.
    pub changes: Vec<String>,
    /// Only those that change.
    pub services: Vec<ServicePlan>,
    /// What the top-level changes would break.
    pub breakages: Vec<String>,
    pub needs_force: bool,
}

/// What is in force beside the state, and so may be upset by a top-level change.
pub struct Stakes<'a> {
    pub tables: Tables<'a>,
    /// `None` while no interface is attached.
    pub is_generic: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServicePlan {
    pub name: String,
    pub changes: Vec<String>,
    /// Slots that would get another backend, and their share of the table from 0 to 1.
    pub moved_slots: usize,
    pub moved_share: f64,
    /// With `slots`: those that the file gives to no backend, and other ranges that would do better.
    pub uncovered_slots: Option<String>,
    pub migration: Option<Migration>,
    pub needs_force: bool,
}

impl Balancer {
    /// Supposes that new backends are reachable and pass their checks. An offline balancer has
    /// no `stakes`.
    pub fn plan(
        &self,
        blueprint: &Arc<Blueprint>,
        facts: &impl Facts,
        stakes: Option<Stakes>,
        now: Now,
    ) -> Result<Plan, ReloadError> {
        let next = self.reconfigure(blueprint, true, now)?.step(&Hopeful(facts), now, Scope::All);
        let reseeded = self.config().seed != blueprint.config.seed;
        let states: Vec<_> = self.services.iter().map(|service| &service.state).collect();
        let mut vanished: BTreeSet<usize> = (0..states.len()).collect();

        let mut services = Vec::new();
        for (new, old) in
            next.services.iter().zip(predecessors(&blueprint.config.services, &states))
        {
            services.extend(match old {
                None => Some(ServicePlan::whole(new, "added")),
                Some(old) => {
                    vanished.remove(&old);
                    ServicePlan::between(&self.services[old], new, reseeded)
                }
            });
        }
        services
            .extend(vanished.iter().map(|&old| ServicePlan::whole(&self.services[old], "removed")));
        let breakages = stakes.map_or(Vec::new(), |stakes| stakes.broken_by(&next));
        let needs_force = !breakages.is_empty() || services.iter().any(|it| it.needs_force);
        let changes = top_level_changes(self.config(), next.config());
        Ok(Plan { changes, services, breakages, needs_force })
    }
}

impl Stakes<'_> {
    fn broken_by(&self, next: &Balancer) -> Vec<String> {
        let detaches = matches!(
            (next.config().xdp, self.is_generic),
            (XdpMode::Generic, Some(false)) | (XdpMode::Native, Some(true))
        );
        let lanes = next.lane_ids();
        let lost = self.tables.overflow(Sizes::of(next.config()), |lane| lanes.contains(&lane));
        let breakages = [
            detaches
                .then(|| "changing `xdp` detaches for a moment, which loses packets".to_owned()),
            (lost > 0).then(|| format!("{lost} tracked flows would not fit in `max_flows`")),
        ];
        breakages.into_iter().flatten().collect()
    }
}

impl ServicePlan {
    fn whole(service: &Service, change: &str) -> Self {
        Self {
            name: service.config.name.clone(),
            changes: vec![format!("service {change}")],
            moved_slots: 0,
            moved_share: 0.0,
            uncovered_slots: uncovered(&service.config),
            migration: None,
            needs_force: false,
        }
    }

    fn between(old: &Service, new: &Service, reseeded: bool) -> Option<Self> {
        let needs_force = breaking_key(&old.state, &new.config, reseeded).is_some();
        let changes = service_changes(&old.config, &new.config);
        let (before, after) = (&old.state.table, &new.state.table);
        let moved = before.differences(after).len();
        let moved_slots =
            if needs_force || before.len() != after.len() { after.len() } else { moved };
        let migration = Migration::between(&old.config, &new.config);
        (needs_force || !changes.is_empty() || migration.is_some()).then(|| Self {
            uncovered_slots: uncovered(&new.config),
            migration,
            name: new.config.name.clone(),
            changes,
            moved_slots,
            moved_share: moved_slots as f64 / after.len() as f64,
            needs_force,
        })
    }
}

fn uncovered(service: &ServiceConfig) -> Option<String> {
    Some(gaps(service)).filter(|gaps| !gaps.is_empty()).map(|gaps| gaps.to_string())
}

/// The facts, with the best supposed for whatever is not known yet.
struct Hopeful<'a, F>(&'a F);

impl<F: Facts> Facts for Hopeful<'_, F> {
    fn health(&self, backend: IpAddr, checks: &[Routed]) -> Option<Health> {
        self.0.health(backend, checks).or(Some(Health::Up))
    }

    fn next_hop(
        &self,
        backend: IpAddr,
        forward: Forward,
        interfaces: &[At<String>],
    ) -> Result<NextHop, NoPath> {
        match self.0.next_hop(backend, forward, interfaces) {
            Err(NoPath::Pending) => Ok(NextHop {
                to: [0; 6],
                from: [0; 6],
                egress: None,
                vlan: None,
                mtu: 0,
                source: Some(backend),
            }),
            known => known,
        }
    }

    fn network(&self) -> &Network {
        self.0.network()
    }

    fn failed_record(&self, cell: u32) -> Moment {
        self.0.failed_record(cell)
    }
}

//! What a reload would change.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::{
    checks::{health::Health, itinerary::Routed},
    config::{
        At, BackendConfig, Config, Endpoint, Forward, Scheduler, ServiceConfig, XdpMode, gaps,
    },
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

fn changed_keys<const N: usize>(keys: [(&str, bool); N]) -> Vec<String> {
    keys.iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("`{key}` changed")).collect()
}

/// Like those below, it names every field, so that a new one does not compile until it is compared.
fn top_level_changes(old: &Config, new: &Config) -> Vec<String> {
    let Config {
        interfaces,
        xdp,
        claim,
        http,
        announce,
        seed,
        max_flows,
        notify,
        cluster,
        sync,
        services: _,
    } = old;
    let mut changes = changed_keys([
        ("interface", *interfaces != new.interfaces),
        ("xdp", *xdp != new.xdp),
        ("claim", *claim != new.claim),
        ("http", *http != new.http),
        ("announce", *announce != new.announce),
        ("hash_seed_file", *seed != new.seed),
        ("max_flows", *max_flows != new.max_flows),
        ("notify", *notify != new.notify),
        ("sync", *sync != new.sync),
    ]);
    if *cluster != new.cluster {
        changes.push("`cluster` changed, which takes a restart of the controller".to_owned());
    }
    changes
}

fn service_changes(old: &ServiceConfig, new: &ServiceConfig) -> Vec<String> {
    let ServiceConfig {
        name,
        listens,
        forward,
        backends,
        templates,
        scheduler,
        hash,
        sticky,
        min_up,
        when_down,
        withdraws,
        slow_start,
        table_size,
        checks,
        sources,
        quic_id_length,
        track,
        idle_timeout,
        drain_timeout,
        down_grace,
    } = old;
    let renamed = (*name != new.name).then(|| format!("renamed from {name}"));
    let keys = changed_keys([
        ("listen", *listens != new.listens),
        ("forward", *forward != new.forward),
        ("scheduler", *scheduler != new.scheduler),
        ("hash", *hash != new.hash),
        ("sticky", *sticky != new.sticky),
        ("min_up", *min_up != new.min_up),
        ("when_down", (when_down, withdraws) != (&new.when_down, &new.withdraws)),
        ("slow_start", *slow_start != new.slow_start),
        ("table_size", *table_size != new.table_size),
        ("check", *checks != new.checks),
        ("source", *sources != new.sources),
        ("quic_lb", *quic_id_length != new.quic_id_length),
        ("track", *track != new.track),
        ("idle_timeout", *idle_timeout != new.idle_timeout),
        ("drain_timeout", *drain_timeout != new.drain_timeout),
        ("down_grace", *down_grace != new.down_grace),
    ]);
    let (lookups, backends) =
        (lookup_changes(templates, &new.templates), backend_changes(backends, new));
    renamed.into_iter().chain(keys).chain(lookups).chain(backends).collect()
}

fn lookup_changes(old: &[At<BackendConfig>], new: &[At<BackendConfig>]) -> Vec<String> {
    let only_in = |these: &[At<BackendConfig>], others: &[At<BackendConfig>], change| -> Vec<_> {
        let others: FxHashSet<_> = others.iter().flat_map(|it| &it.origin).collect();
        let only = these.iter().flat_map(|it| &it.origin).filter(|it| !others.contains(it));
        only.map(|question| format!("lookup of {question} {change}")).collect()
    };
    [only_in(new, old, "added"), only_in(old, new, "removed")].concat()
}

fn backend_changes(old: &[At<BackendConfig>], new: &ServiceConfig) -> Vec<String> {
    let mut gone: BTreeMap<_, _> =
        old.iter().enumerate().map(|(place, it)| (it.name.as_str(), place)).collect();
    let (mut changes, mut places) = (Vec::new(), Vec::new());
    for backend in &new.backends {
        let BackendConfig { name, address, port, weight, id, is_backup, slots, origin: _ } =
            &backend.value;
        let Some(place) = gone.remove(name.as_str()) else {
            changes.push(format!("backend {name} added"));
            continue;
        };
        places.push(place);
        let before = &old[place];
        let (from, to) = (before.endpoint(), Endpoint { address: *address, port: *port });
        if from != to {
            changes.push(format!("backend {name}: address {from} to {to}"));
        }
        let keys = changed_keys([
            ("backup", before.is_backup != *is_backup),
            ("id", before.id != *id),
            ("slots", before.slots != *slots),
        ]);
        changes.extend(keys.iter().map(|change| format!("backend {name}: {change}")));
        if before.weight != *weight {
            changes.push(format!("backend {name}: weight {} to {weight}", before.weight));
        }
    }
    changes.extend(gone.keys().map(|name| format!("backend {name} removed")));
    if new.scheduler == Scheduler::Failover && !places.is_sorted() {
        changes.push("backends take over in another order".to_owned());
    }
    changes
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{self, SyncConfig, SyncKey};

    #[test]
    fn sync_and_cluster_are_listed() {
        let old = config::parse("interface = 'eth0'").unwrap();
        let member = "interface = 'eth0'\n[cluster]\nname = 'a'\netcd = 'http://10.0.0.31:2379'";
        let location = old.interfaces[0].location.clone();
        let listen = At { value: "10.0.0.2:7400".parse().unwrap(), location };
        let sync = Some(SyncConfig { listen, key: SyncKey::of(b"secret"), peers: Vec::new() });
        let new = Config { sync, ..config::parse(member).unwrap() };
        assert_eq!(
            top_level_changes(&old, &new),
            ["`sync` changed", "`cluster` changed, which takes a restart of the controller"]
        );
        assert_eq!(top_level_changes(&new, &new), [""; 0]);
    }

    #[test]
    fn the_order_of_backends_is_listed_where_it_counts() {
        for (scheduler, changes) in [("failover", 1), ("maglev", 0)] {
            let [old, new] = [["10.0.0.1", "10.0.0.2"], ["10.0.0.2", "10.0.0.1"]].map(|backends| {
                let file = format!(
                    "interface = 'eth0'\n[service.web]\nlisten = '192.0.2.1:80'\nforward = 'l2'\n\
                     scheduler = '{scheduler}'\nbackends = {backends:?}"
                );
                config::parse(&file).unwrap().services.remove(0)
            });
            assert_eq!(service_changes(&old, &new).len(), changes, "{scheduler}");
        }
    }
}

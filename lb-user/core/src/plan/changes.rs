//! The differences between two configurations, in words. Each comparison names every field, so
//! that a new one cannot be forgotten.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::config::{At, BackendConfig, Config, Endpoint, Scheduler, ServiceConfig};

fn changed_keys<const N: usize>(keys: [(&str, bool); N]) -> Vec<String> {
    keys.iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("`{key}` changed")).collect()
}

pub(super) fn top_level_changes(old: &Config, new: &Config) -> Vec<String> {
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

pub(super) fn service_changes(old: &ServiceConfig, new: &ServiceConfig) -> Vec<String> {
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

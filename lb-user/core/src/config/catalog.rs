//! The services of all files, and the rules that span them.

use std::{collections::BTreeMap, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    At, ConfigError, Listen, Result, ServiceConfig,
    error::excerpt,
    limits, service,
    syntax::{Table, document::service_defined_twice, value::checked_name},
};

#[derive(Default)]
pub(super) struct Catalog {
    services: BTreeMap<String, At<ServiceConfig>>,
    listens: usize,
    backends: usize,
    slots: usize,
}

impl Catalog {
    pub fn add_file(&mut self, root: Table) -> Result<()> {
        const EXPECTED: &str = "a [service.NAME] line above each service's keys";
        let Some(value) = root.get("service") else { return Ok(()) };
        let services = value.as_table().ok_or_else(|| value.wrong_type(EXPECTED))?;
        for (key, value) in services.named_entries("service") {
            let location = value.location();
            let refuse = |problem: &str| {
                ConfigError::at(&location, format!("service {:?} {problem}", excerpt(key)))
            };
            let name = checked_name(key).map_err(|problem| refuse(&problem))?;
            let table = value
                .as_table()
                .ok_or_else(|| refuse(&format!("is not a table; write {EXPECTED}")))?;
            if let Some(first) = self.services.get(name) {
                return Err(service_defined_twice(name, &first.location, &location));
            }
            let service = service::read(name, table)?;
            self.count(&service).map_err(|problem| refuse(&problem))?;
            self.services.insert(name.to_owned(), value.locate(service));
        }
        Ok(())
    }

    fn count(&mut self, service: &ServiceConfig) -> Result<(), String> {
        self.listens += service.listens.len();
        self.backends += service.entries();
        self.slots += service.table_size as usize;
        for (total, limit, things, remedy) in [
            (self.services.len() + 1, limits::SERVICES, "services", "merge or remove some"),
            (self.listens, limits::LISTENS, "listen entries", "use port ranges, or remove some"),
            (self.backends, limits::BACKENDS, "backends", "remove some"),
            (self.slots, limits::SLOTS, "slots", "lower table_size"),
        ] {
            if total > limit {
                return Err(format!("goes over the limit of {limit} {things} in all; {remedy}"));
            }
        }
        Ok(())
    }

    /// The services, sorted by name.
    pub fn finish(self) -> Result<Vec<Arc<ServiceConfig>>> {
        let services: Vec<_> = self.services.into_values().map(|it| Arc::new(it.value)).collect();
        let listens: Vec<_> = services
            .iter()
            .flat_map(|service| service.listens.iter().map(|listen| (listen, &*service.name)))
            .collect();
        refuse_loops(&services, &listens)?;
        refuse_overlaps(listens)?;
        Ok(services)
    }
}

/// With the name of its service.
type OwnedListen<'a> = (&'a At<Listen>, &'a str);

fn refuse_overlaps(mut listens: Vec<OwnedListen>) -> Result<()> {
    // Sorted by their start, ranges overlap only if two neighbours do.
    listens.sort_by_key(|(listen, _)| (listen.address, listen.protocol, listen.first_port));
    for mut pair in listens.array_windows::<2>().copied() {
        let [(low, _), (high, _)] = pair;
        if (low.address, low.protocol) == (high.address, high.protocol)
            && high.first_port <= low.last_port
        {
            pair.sort_by_key(|&(listen, _)| (&listen.location.file, listen.location.line));
            let [(first, owner), (second, _)] = pair;
            let message = format!(
                "listen \"{}\" overlaps \"{}\" of service {owner:?} at {}; list each address, \
                 port and protocol once",
                second.value, first.value, first.location
            );
            return Err(ConfigError::at(&second.location, message));
        }
    }
    Ok(())
}

/// Packets for a service's address come to the balancer, so no backend can be reached at one.
fn refuse_loops(services: &[Arc<ServiceConfig>], listens: &[OwnedListen]) -> Result<()> {
    let by_address: FxHashMap<_, _> = listens.iter().map(|it| (it.0.address, it)).collect();
    for backend in services.iter().flat_map(|service| &service.backends) {
        if let Some((listen, owner)) = by_address.get(&backend.address) {
            let message = format!(
                "backend {} is an address that service {owner:?} listens on at {}; write the \
                 backend's own address, which must be on another host or in a namespace",
                backend.address, listen.location
            );
            return Err(ConfigError::at(&backend.location, message));
        }
    }
    Ok(())
}

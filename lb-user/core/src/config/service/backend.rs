//! A service's `backends`.

use rustc_hash::FxHashMap;

use super::{quic, slots};
use crate::config::{
    At, BackendConfig, ConfigError, Forward, Listen, Question, Result, Scheduler, Slots, limits,
    syntax::{
        Value,
        address::{self, Host},
        value::checked_name,
        vocabulary,
    },
};

const EXAMPLE: &str = "an address such as \"10.0.0.11\"";

pub(crate) fn read_all(
    service: &str,
    list: Value,
    forward: Forward,
    scheduler: Scheduler,
    id_length: Option<u8>,
) -> Result<Vec<At<BackendConfig>>> {
    let items = list.nonempty_items("list at least one, or remove the service")?;
    if items.len() > limits::BACKENDS_PER_SERVICE {
        let (count, limit) = (items.len(), limits::BACKENDS_PER_SERVICE);
        return Err(list.error(format!(
            "has {count} entries, over the limit of {limit} backends in a service; remove some"
        )));
    }
    let backends = items.map(|item| {
        let item = item.labelled("backend");
        let backend = read(service, item, forward, scheduler)?;
        if backend.origin.is_some() && (scheduler == Scheduler::Slots || id_length.is_some()) {
            let what = if backend.is_registered() { "a group" } else { "a host name" };
            return Err(item.error(format!(
                "is {what}, which may stand for several servers, while `slots` and `id` are each \
                 one server's; write its address",
            )));
        }
        Ok(item.locate(BackendConfig { id: quic::read_id(item, id_length)?, ..backend }))
    });
    let mut backends = backends.collect::<Result<Vec<_>>>()?;
    refuse_repeats(&backends)?;
    if backends.iter().all(|backend| backend.is_backup) {
        return Err(list.error("has only backups; remove backup = true from at least one"));
    }
    if scheduler == Scheduler::Slots {
        slots::split_unless_given(&mut backends);
        slots::refuse_overlaps(&backends)?;
    }
    Ok(backends)
}

fn read(
    service: &str,
    value: Value,
    forward: Forward,
    scheduler: Scheduler,
) -> Result<BackendConfig> {
    let Some(table) = value.as_table() else { return read_endpoint(service, value, forward) };
    table.allow_only(&vocabulary::BACKEND)?;
    let address = table.require("address", "the backend", "\"10.0.0.11\"")?;
    let mut backend = read_endpoint(service, address, forward)?;
    if let Some(name) = table.get("name") {
        backend.name = checked_name(name.exact_text("a name in quotes")?)
            .map_err(|problem| name.error(problem))?
            .to_owned();
    }
    backend.is_backup = table.get_or("backup", false, Value::boolean)?;
    backend.weight =
        table.get_or("weight", 1, |value| match value.integer(0..=limits::WEIGHT)? {
            2.. if scheduler == Scheduler::Slots => Err(value.error(
                "has no effect with slots, where a backend's share is its ranges; remove it, and \
             write its `slots`",
            )),
            weight => Ok(weight),
        })?;
    backend.slots = table.get_or("slots", Slots::default(), |value| match scheduler {
        Scheduler::Slots => slots::read(value),
        _ => Err(value.error("has no use alone; add scheduler = \"slots\" to the service")),
    })?;
    Ok(backend)
}

/// A backend with the default name and weight.
fn read_endpoint(service: &str, value: Value, forward: Forward) -> Result<BackendConfig> {
    if value.is_keyword("registered") {
        return match value.is_shared() {
            true => Ok(BackendConfig::to_be_found(Question::Registered(service.into()), None)),
            false => Err(value.error(
                "needs a cluster; publish this service with `turnout cluster apply`, or list the \
                 backends' addresses",
            )),
        };
    }
    let (host, port) = address::host_and_port(value, EXAMPLE, |text| {
        let address = address::unicast(value, text, EXAMPLE)?;
        address::refuse_link_local(value, address).map(|()| address)
    })?;
    if port.is_some() && !forward.is_nat() {
        return Err(value.error(format!(
            "has a port, which only NAT can change; write \"{host}\" and \
             have the backend listen on the service's port, or use forward = \"full-nat\""
        )));
    }
    match host {
        Host::Address(address) => Ok(BackendConfig::at(address, port)),
        Host::Name(name) if name == "localhost" => Err(value
            .error("is a loopback address; write a specific address that other hosts can send to")),
        Host::Name(name) => Ok(BackendConfig::to_be_found(Question::Host(name.into()), port)),
    }
}

/// `dnat` keeps the client's address, so it cannot change a packet's family.
pub(crate) fn require_one_family(
    backends: &[At<BackendConfig>],
    listens: &[At<Listen>],
) -> Result<()> {
    for backend in backends.iter().filter(|backend| backend.origin.is_none()) {
        if let Some(listen) =
            listens.iter().find(|listen| listen.address.is_ipv4() != backend.address.is_ipv4())
        {
            let message = format!(
                "backend {} and listen \"{}\" are of different address families, which dnat \
                 cannot join; write forward = \"full-nat\", or a service for each family",
                backend.endpoint(),
                listen.value
            );
            return Err(ConfigError::at(&backend.location, message));
        }
    }
    Ok(())
}

fn refuse_repeats(backends: &[At<BackendConfig>]) -> Result<()> {
    let (mut endpoints, mut names) = (FxHashMap::default(), FxHashMap::default());
    let mut ids = FxHashMap::default();
    for At { value: backend @ BackendConfig { name, .. }, location } in backends {
        let message = if let Some(first) =
            endpoints.insert((backend.endpoint(), &backend.origin), location)
        {
            format!(
                "backend {} is already listed at {first}; list it once, with a weight for \
                 a larger share",
                backend
                    .origin
                    .as_ref()
                    .map_or_else(|| backend.endpoint().to_string(), Question::to_string)
            )
        } else if let Some(first) = names.insert(name, location).filter(|_| !name.is_empty()) {
            format!("backend name {name:?} is already used at {first}; rename one")
        } else if let Some(first) = backend.id.and_then(|id| ids.insert(id, location)) {
            format!("backend {name} has the id of the one at {first}; give each its own")
        } else {
            continue;
        };
        return Err(ConfigError::at(location, message));
    }
    Ok(())
}

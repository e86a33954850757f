//! A service's `backends`.

use std::net::IpAddr;

use rustc_hash::FxHashMap;

use super::{
    At, BackendConfig, ConfigError, Result, address, limits,
    value::{Value, checked_name},
    vocabulary::{self, NOT_SUPPORTED},
};

const EXAMPLE: &str = "an address such as \"10.0.0.11\"";

pub(super) fn read_all(list: Value) -> Result<Vec<At<BackendConfig>>> {
    let items = list.nonempty_items("list at least one, or remove the service")?;
    if items.len() > limits::BACKENDS_PER_SERVICE {
        let (count, limit) = (items.len(), limits::BACKENDS_PER_SERVICE);
        return Err(list.error(format!(
            "has {count} entries, over the limit of {limit} backends in a service; remove some"
        )));
    }
    let backends = items.map(|item| read(item.labelled("backend")).map(|it| item.locate(it)));
    let backends = backends.collect::<Result<Vec<_>>>()?;
    refuse_repeats(&backends)?;
    Ok(backends)
}

fn read(value: Value) -> Result<BackendConfig> {
    let Some(table) = value.as_table() else {
        let address = read_address(value)?;
        return Ok(BackendConfig { name: address.to_string(), address, weight: 1 });
    };
    table.allow_only(&vocabulary::BACKEND)?;
    let address = read_address(table.require("address", "the backend", "\"10.0.0.11\"")?)?;
    let name = match table.get("name") {
        Some(name) => checked_name(name.exact_text("a name in quotes")?)
            .map_err(|problem| name.error(problem))?
            .to_owned(),
        None => address.to_string(),
    };
    let weight = table.get_or("weight", 1, |weight| weight.integer(0..=limits::WEIGHT))?;
    Ok(BackendConfig { name, address, weight })
}

fn read_address(value: Value) -> Result<IpAddr> {
    if value.is_keyword("registered") {
        return Err(value.error(format!("is {NOT_SUPPORTED}; list the backends' addresses")));
    }
    let text = value.nonempty_text(EXAMPLE)?;
    if text.contains("://") {
        return Err(value.error(format!("is a URL; write {EXAMPLE}")));
    }
    let (host, port) = address::split_port(text);
    let address = address::unicast(value, host, EXAMPLE)?;
    address::refuse_link_local(value, address)?;
    if port.is_some() {
        return Err(value.error(format!(
            "has a port, which l2 and ipip forwarding cannot change; write \"{address}\", and \
             have the backend listen on the service's port"
        )));
    }
    Ok(address)
}

fn refuse_repeats(backends: &[At<BackendConfig>]) -> Result<()> {
    let (mut addresses, mut names) = (FxHashMap::default(), FxHashMap::default());
    for At { value: BackendConfig { name, address, .. }, location } in backends {
        let message = if let Some(first) = addresses.insert(address, location) {
            format!(
                "backend {address} is already listed at {first}; list it once, with a weight for \
                 a larger share"
            )
        } else if let Some(first) = names.insert(name, location) {
            format!("backend name {name:?} is already used at {first}; rename one")
        } else {
            continue;
        };
        return Err(ConfigError::at(location, message));
    }
    Ok(())
}

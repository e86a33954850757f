//! A service's `check`.

pub(super) mod command;
mod dns;
mod http;
pub(super) mod redis;
mod tls;

use std::{sync::Arc, time::Duration};

use super::{
    At, BackendConfig, Check, CheckKind, ConfigError, HttpCheck, Listen, Protocol, Result, limits,
    syntax::{Table, Value, vocabulary},
};

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Tcp,
    Udp,
    Ping,
    Http,
    Https,
    Grpc,
    Dns,
    Redis,
    Command,
    None,
}

const TYPES: &[(&str, Type)] = &[
    ("tcp", Type::Tcp),
    ("udp", Type::Udp),
    ("ping", Type::Ping),
    ("http", Type::Http),
    ("https", Type::Https),
    ("grpc", Type::Grpc),
    ("dns", Type::Dns),
    ("redis", Type::Redis),
    ("command", Type::Command),
    ("none", Type::None),
];

/// What a check takes its defaults from. Neither list is empty.
#[derive(Clone, Copy)]
pub(crate) struct Targets<'a> {
    pub listens: &'a [At<Listen>],
    pub backends: &'a [At<BackendConfig>],
    pub is_failover: bool,
}

impl Targets<'_> {
    /// If every backend has a port, any will do, as each puts its own in its place.
    fn stand_in_port(self) -> Option<u16> {
        self.backends[0].port.filter(|_| self.backends.iter().all(|it| it.port.is_some()))
    }

    pub fn default_check(self, kind: CheckKind) -> Check {
        let may_have_port =
            |backend: &At<BackendConfig>| backend.port.is_some() || backend.is_registered();
        let follows_backend_port =
            kind != CheckKind::Ping && self.backends.iter().any(may_have_port);
        let second = Duration::from_secs(1);
        Check { kind, interval: second, timeout: second, rise: 2, fall: 3, follows_backend_port }
    }
}

/// The checks of a service that names none.
pub(crate) fn defaults(targets: Targets) -> Result<Arc<[Check]>> {
    let listen = first_listen(targets.listens, Protocol::Tcp).unwrap_or(&targets.listens[0]);
    let Some(port) = listen.named_port().or_else(|| targets.stand_in_port()) else {
        let name = listen.protocol.name();
        let message = format!(
            "listen \"{}\" gives the default {name} check no port to try; add \
             check = {{ type = \"{name}\", port = PORT }}, or check = \"ping\"",
            listen.value
        );
        return Err(ConfigError::at(&listen.location, message));
    };
    let kinds = match listen.protocol {
        Protocol::Tcp => vec![CheckKind::Tcp { port }],
        // Silence passes a UDP check, so only ping notices a host that is gone.
        Protocol::Udp => vec![CheckKind::Udp { port }, CheckKind::Ping],
    };
    Ok(kinds.into_iter().map(|kind| targets.default_check(kind)).collect())
}

pub(crate) fn read_all(list: Value, targets: Targets) -> Result<Arc<[Check]>> {
    let items = list.nonempty_items("write \"none\" for no checks")?;
    let (count, limit) = (items.len(), limits::CHECKS_PER_SERVICE);
    if count > limit {
        return Err(list.error(format!("is over the limit of {limit} in a service; remove some")));
    }
    let mut checks = Vec::new();
    for item in items {
        match read(item, targets)? {
            Some(check) if checks.contains(&check) => {
                return Err(item.error("is listed twice; remove one"));
            }
            Some(check) => checks.push(check),
            None if count > 1 => {
                return Err(item.error("contradicts the others; remove it or them"));
            }
            None => {}
        }
    }
    Ok(checks.into())
}

/// Nothing, for `"none"`.
fn read(value: Value, targets: Targets) -> Result<Option<Check>> {
    // A bare type name is a table with no other key.
    let no_keys = Default::default();
    let (table, type_name) = match value.as_table() {
        Some(table) => {
            // An unknown type explains unknown keys best, so it is refused first.
            table.get("type").map(read_type).transpose()?;
            table.allow_only(&vocabulary::CHECK)?;
            (table, table.require("type", "the check", "\"tcp\"")?.labelled("check"))
        }
        None => (value.stand_in_table(&no_keys), value),
    };
    let check_type = read_type(type_name)?;
    refuse_foreign_keys(table, check_type)?;

    let port = |protocol| match table.get("port") {
        Some(port) => port.integer(1..=u16::MAX),
        None => default_port(type_name, targets, protocol),
    };
    let listen = first_listen(targets.listens, Protocol::Tcp).unwrap_or(&targets.listens[0]);
    let default = targets.default_check(match check_type {
        Type::Tcp => CheckKind::Tcp { port: port(Protocol::Tcp)? },
        Type::Udp => CheckKind::Udp { port: port(Protocol::Udp)? },
        Type::Ping => CheckKind::Ping,
        Type::Http | Type::Https => {
            let is_tls = check_type == Type::Https;
            let check = http::read(table, port(Protocol::Tcp)?, listen, is_tls)?;
            let asks_role = targets.is_failover && table.get("fall").is_none();
            CheckKind::Http(HttpCheck { asks_role, ..check })
        }
        Type::Grpc => CheckKind::Grpc(http::read_grpc(table, port(Protocol::Tcp)?, listen)?),
        Type::Dns => {
            let udp = first_listen(targets.listens, Protocol::Udp);
            let protocol = udp.unwrap_or(listen).protocol;
            CheckKind::Dns(dns::read(table, port(protocol)?, protocol)?)
        }
        Type::Command if value.is_shared() => {
            return Err(type_name.error(
                "would let whoever can write to etcd run programs on every member; use another \
                 type of check, such as \"http\" to an agent on the backend",
            ));
        }
        Type::Command => CheckKind::Command(command::read_check(table, port(listen.protocol))?),
        Type::Redis => CheckKind::Redis(redis::read(table, port(Protocol::Tcp)?)?),
        Type::None => return Ok(None),
    });
    let time = |value: Value| value.duration(limits::CHECK_TIME);
    let count = |value: Value| value.integer(1..=limits::RISE_AND_FALL);
    Ok(Some(Check {
        interval: table.get_or("interval", default.interval, time)?,
        timeout: table.get_or("timeout", default.timeout, time)?,
        rise: table.get_or("rise", default.rise, count)?,
        fall: table.get_or("fall", default.fall, count)?,
        follows_backend_port: default.follows_backend_port && table.get("port").is_none(),
        kind: default.kind,
    }))
}

fn read_type(name: Value) -> Result<Type> {
    name.labelled("check").keyword(TYPES)
}

fn refuse_foreign_keys(table: Table, check_type: Type) -> Result<()> {
    let applies = |key: &str| match key {
        "type" => true,
        "path" | "status" | "contains" | "load_header" => {
            matches!(check_type, Type::Http | Type::Https)
        }
        "host" => matches!(check_type, Type::Http | Type::Https | Type::Grpc),
        "server_name" | "ca_file" | "verify" => matches!(check_type, Type::Https | Type::Grpc),
        "service" | "tls" => check_type == Type::Grpc,
        "query" | "rcode" => check_type == Type::Dns,
        "command" => check_type == Type::Command,
        "role" | "min_replicas" | "max_lag" | "password_file" => check_type == Type::Redis,
        "port" => !matches!(check_type, Type::Ping | Type::None),
        _ => check_type != Type::None,
    };
    let mut foreign = vocabulary::CHECK.known.iter().filter(|key| !applies(key));
    match foreign.find_map(|key| table.get(key)) {
        Some(value) => {
            Err(value.error("does not apply to this type of check; remove it, or change the type"))
        }
        None => Ok(()),
    }
}

fn first_listen(listens: &[At<Listen>], protocol: Protocol) -> Option<&At<Listen>> {
    listens.iter().find(|listen| listen.protocol == protocol)
}

fn default_port(type_name: Value, targets: Targets, protocol: Protocol) -> Result<u16> {
    let listen = first_listen(targets.listens, protocol);
    if let Some(port) = listen.and_then(|it| it.named_port()).or_else(|| targets.stand_in_port()) {
        return Ok(port);
    }
    let cause = match listen {
        Some(listen) => format!("listen \"{}\" names none", listen.value),
        None => "the service does not listen on its protocol".to_owned(),
    };
    let name = type_name.as_str().unwrap_or_default().trim();
    Err(type_name
        .error(format!("needs a port, as {cause}; write {{ type = {name:?}, port = PORT }}")))
}

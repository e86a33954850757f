//! Services as they will be written, each part with the place that it came from.

use std::{fmt::Display, time::Duration};

use crate::config::{Location, Protocol, Scheduler};
pub(super) use crate::text::quoted;

#[derive(Default)]
pub struct Site {
    pub services: Vec<Draft>,
    pub interfaces: Vec<String>,
    /// Another program holds the addresses.
    pub has_vrrp: bool,
}

#[derive(Clone)]
pub struct Draft {
    pub name: String,
    pub at: Location,
    pub listens: Vec<Listen>,
    pub forward: &'static str,
    pub keys: Keys<(String, Location)>,
    /// Without any, the default applies.
    pub checks: Vec<(String, Location)>,
    pub backends: Vec<Backend>,
    pub access_rule: Option<AccessRule>,
}

/// A rule that keeps some clients out, which Turnout cannot do.
#[derive(Clone)]
pub enum AccessRule {
    Written(Location),
    /// An `include` that cannot be followed, and so may hide one.
    Unread(Location),
    /// A list of certificates, each of which may demand one of the client.
    Listed(Location),
}

impl Draft {
    pub fn new(name: &str, at: &Location, forward: &'static str) -> Self {
        let (listens, keys, checks, backends, access_rule) = Default::default();
        Self {
            name: name.into(),
            at: at.clone(),
            listens,
            forward,
            keys,
            checks,
            backends,
            access_rule,
        }
    }

    /// `value` is TOML.
    pub fn set(&mut self, key: &'static str, value: String, at: &Location) {
        self.keys.set(key, (value, at.clone()));
    }

    pub fn schedule(&mut self, scheduler: Scheduler, by_client: bool, at: &Location) {
        self.keys.0.retain(|(key, _)| *key != "hash");
        self.set("scheduler", quoted(scheduler.name()), at);
        if by_client {
            self.set("hash", quoted("client"), at);
        }
    }
}

#[derive(Clone)]
pub struct Listen {
    /// Without brackets. A wildcard is `0.0.0.0` or `::`.
    pub host: String,
    /// One, a range or `*`.
    pub ports: String,
    pub protocol: Protocol,
    pub at: Location,
}

impl Listen {
    pub fn new(host: &str, ports: &str, protocol: Protocol, at: &Location) -> Self {
        let host = if matches!(host, "" | "*") { "0.0.0.0" } else { host };
        Self { host: host.into(), ports: ports.into(), protocol, at: at.clone() }
    }

    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|address: std::net::IpAddr| address.is_unspecified())
    }

    pub fn text(&self) -> String {
        let suffix = if self.protocol == Protocol::Udp { "/udp" } else { "" };
        endpoint(&self.host, Some(&self.ports)) + suffix
    }
}

#[derive(Clone)]
pub struct Backend {
    pub host: String,
    pub port: Option<String>,
    pub name: Option<String>,
    pub weight: u32,
    pub is_backup: bool,
    pub at: Location,
}

impl Backend {
    pub fn new(host: &str, port: Option<&str>, at: &Location) -> Self {
        let (host, port, at) = (host.into(), port.map(Into::into), at.clone());
        Self { host, port, name: None, weight: 1, is_backup: false, at }
    }

    pub fn address(&self) -> String {
        endpoint(&self.host, self.port.as_deref())
    }

    pub fn toml(&self) -> String {
        let mut table = Keys::default();
        table.set("address", quoted(self.address()));
        self.name.iter().for_each(|name| table.set("name", quoted(name)));
        if self.weight != 1 {
            table.set("weight", self.weight.to_string());
        }
        if self.is_backup {
            table.set("backup", true.to_string());
        }
        table.inline()
    }
}

/// In the order in which they were first set.
#[derive(Clone, PartialEq)]
pub struct Keys<T = String>(pub Vec<(&'static str, T)>);

impl<T> Default for Keys<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Keys<T> {
    pub fn set(&mut self, key: &'static str, value: T) {
        match self.0.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key, value)),
        }
    }
}

impl Keys {
    pub fn check(kind: &str) -> Self {
        Self(vec![("type", quoted(kind))])
    }

    /// A backend and a check may both be written as their first value alone.
    pub fn inline(&self) -> String {
        if let [(_, only)] = &self.0[..] { only.clone() } else { self.table() }
    }

    pub fn table(&self) -> String {
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key} = {value}")).collect();
        format!("{{ {} }}", pairs.join(", "))
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    match &items.into_iter().map(quoted).collect::<Vec<_>>()[..] {
        [only] => only.clone(),
        items => format!("[{}]", items.join(", ")),
    }
}

pub fn duration(time: Duration) -> String {
    quoted(humantime::format_duration(time))
}

fn endpoint(host: &str, port: Option<&str>) -> String {
    match port {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host.to_owned(),
    }
}

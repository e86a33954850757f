//! Addresses and prefixes as they are written, and those that can never carry traffic.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;

use super::Value;
use crate::config::{Listen, Result};

pub(crate) enum Host {
    Address(IpAddr),
    /// In lower case.
    Name(String),
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// A server, with a port if one is written. `read_address` may refuse some addresses.
pub(crate) fn host_and_port(
    value: Value,
    example: &str,
    read_address: impl FnOnce(&str) -> Result<IpAddr>,
) -> Result<(Host, Option<u16>)> {
    let text = value.nonempty_text(example)?;
    if text.contains("://") {
        return Err(value.error(format!("is a URL; write {example}")));
    }
    split_server(value, text, read_address)
}

/// The same, for a part of `value`.
pub(crate) fn split_server(
    value: Value,
    text: &str,
    read_address: impl FnOnce(&str) -> Result<IpAddr>,
) -> Result<(Host, Option<u16>)> {
    let (host, port) = split_port(text);
    let host = match is_host_name(host) {
        true => Host::Name(checked_host_name(value, host)?),
        false => Host::Address(read_address(host)?),
    };
    Ok((host, optional_port(value, port)?))
}

pub(crate) fn optional_port(value: Value, text: Option<&str>) -> Result<Option<u16>> {
    let invalid = || value.error("has an invalid port; write one from 1 to 65535, or none");
    text.map(|text| port(text).ok_or_else(invalid)).transpose()
}

/// RFC 1035, 2.3.4.
fn checked_host_name(value: Value, name: &str) -> Result<String> {
    let relative = name.strip_suffix('.').unwrap_or(name);
    if relative.len() > 253 || relative.split('.').any(|label| !(1..=63).contains(&label.len())) {
        return Err(value.error(
            "is not a valid host name, which has up to 253 bytes in labels of 1 to 63; correct it",
        ));
    }
    Ok(name.to_lowercase())
}

pub(crate) fn port(text: &str) -> Option<u16> {
    text.trim().parse().ok().filter(|port| Listen::ALL_PORTS.contains(port))
}

pub fn can_be_backend(address: IpAddr) -> bool {
    address.to_canonical() == address && special_kind(address).is_none() && !is_link_local(address)
}

/// Splits `host:port` or `[host]:port`. An IPv6 address without brackets has no port.
pub(crate) fn split_port(text: &str) -> (&str, Option<&str>) {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => (host, None),
        Some((host, rest)) => match rest.trim_start().strip_prefix(':') {
            Some(port) => (host, Some(port)),
            None => (text, None),
        },
        None => match text.split_once(':') {
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (text, None),
        },
    };
    (host.trim(), port.map(str::trim))
}

/// One host's address. `text` is the part of `value` that should hold it.
pub(crate) fn unicast(value: Value, text: &str, example: &str) -> Result<IpAddr> {
    let address = text.parse().map_err(|_| {
        value.error(if text.contains([',', ';']) {
            "holds several entries; write a list, with each in its own quotes".to_owned()
        } else if text.contains('%') {
            "has a zone; write a global or unique local address without one".to_owned()
        } else if is_host_name(text) {
            "is a host name; write its IP address".to_owned()
        } else {
            format!("has no valid IP address; write {example}")
        })
    })?;
    require_unicast(value, address)?;
    Ok(address)
}

/// For a server that may well run on this host.
pub(crate) fn unicast_or_loopback(value: Value, text: &str, example: &str) -> Result<IpAddr> {
    let loopback = text.parse().ok().filter(IpAddr::is_loopback);
    loopback.map_or_else(|| unicast(value, text, example), Ok)
}

fn is_host_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
        && text
            .rsplit('.')
            .find(|label| !label.is_empty())
            .is_some_and(|label| label.starts_with(char::is_alphabetic))
}

fn require_unicast(value: Value, address: IpAddr) -> Result<()> {
    let plain = address.to_canonical();
    if plain != address {
        return Err(value.error(format!("is an IPv4-mapped address; write it as {plain}")));
    }
    let Some(kind) = special_kind(address) else { return Ok(()) };
    Err(value.error(format!("is {kind}; write a specific address that other hosts can send to")))
}

fn special_kind(address: IpAddr) -> Option<&'static str> {
    match address {
        _ if address.is_unspecified() => Some("the wildcard address"),
        _ if address.is_loopback() => Some("a loopback address"),
        _ if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(address) if address.is_broadcast() => Some("the broadcast address"),
        _ => None,
    }
}

fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

pub(crate) fn refuse_link_local(value: Value, address: IpAddr) -> Result<()> {
    match is_link_local(address) {
        true => Err(value.error("is link-local; write a global or unique local address")),
        false => Ok(()),
    }
}

/// One entry of `source`.
pub(crate) fn source(value: Value) -> Result<IpNet> {
    const EXAMPLE: &str = "an address or prefix, such as \"10.0.0.2\" or \"10.1.0.0/24\"";
    let text = value.nonempty_text(EXAMPLE)?;
    let (host, length) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
    let address = unicast(value, host.trim(), EXAMPLE)?;
    refuse_link_local(value, address)?;

    let whole = IpNet::from(address);
    let Some(length) = length else { return Ok(whole) };
    let prefix = length.trim().parse().ok().and_then(|length| IpNet::new(address, length).ok());
    let prefix = prefix.ok_or_else(|| {
        let longest = whole.prefix_len();
        value.error(format!("has no valid prefix length; write one from 1 to {longest}"))
    })?;
    if prefix.trunc() != prefix {
        let network = prefix.trunc();
        return Err(value.error(format!(
            "has host bits set; write \"{address}\" for the one address, or \"{network}\" for all"
        )));
    }
    Ok(prefix)
}

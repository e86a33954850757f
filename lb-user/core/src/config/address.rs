//! Addresses and prefixes as they are written, and those that can never carry traffic.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{Result, value::Value, vocabulary::NOT_SUPPORTED};

/// Splits `host:port` or `[host]:port`. An IPv6 address without brackets has no port.
pub(super) fn split_port(text: &str) -> (&str, Option<&str>) {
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
pub(super) fn unicast(value: Value, text: &str, example: &str) -> Result<IpAddr> {
    let address = text.parse().map_err(|_| {
        value.error(if text.contains([',', ';']) {
            "holds several entries; write a list, with each in its own quotes".to_owned()
        } else if text.contains('%') {
            "has a zone; write a global or unique local address without one".to_owned()
        } else if is_host_name(text) {
            format!("is a host name, which is {NOT_SUPPORTED}; write its IP address")
        } else {
            format!("has no valid IP address; write {example}")
        })
    })?;
    require_unicast(value, address)?;
    Ok(address)
}

fn is_host_name(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "-._".contains(c))
        && text
            .rsplit('.')
            .find(|label| !label.is_empty())
            .is_some_and(|label| label.starts_with(char::is_alphabetic))
}

fn require_unicast(value: Value, address: IpAddr) -> Result<()> {
    let kind = match address {
        _ if address.to_canonical() != address => {
            let plain = address.to_canonical();
            return Err(value.error(format!("is an IPv4-mapped address; write it as {plain}")));
        }
        _ if address.is_unspecified() => "the wildcard address",
        _ if address.is_loopback() => "a loopback address",
        _ if address.is_multicast() => "a multicast address",
        IpAddr::V4(address) if address.is_broadcast() => "the broadcast address",
        _ => return Ok(()),
    };
    Err(value.error(format!("is {kind}; write a specific address that other hosts can send to")))
}

pub(super) fn refuse_link_local(value: Value, address: IpAddr) -> Result<()> {
    match address {
        IpAddr::V6(address) if address.is_unicast_link_local() => {
            Err(value.error("is link-local; write a global or unique local address"))
        }
        _ => Ok(()),
    }
}

/// One entry of `source`.
pub(super) fn source(value: Value) -> Result<IpNet> {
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

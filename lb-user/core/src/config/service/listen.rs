//! One entry of `listen`.

use std::ops::RangeInclusive;

use crate::config::{
    Listen, Protocol, Result,
    syntax::{Value, address},
};

const EXAMPLE: &str = "an address and port, such as \"192.0.2.10:80\" or \"[2001:db8::10]:53/udp\"";

pub(crate) fn read(value: Value) -> Result<Listen> {
    let text = value.nonempty_text(EXAMPLE)?;
    if text.contains(',') {
        return Err(value.error("holds several entries; write a list, with each in its own quotes"));
    }
    if text.contains("://") {
        return Err(value.error(format!("is a URL; write {EXAMPLE}")));
    }
    let (endpoint, suffix) = text.split_once('/').unwrap_or((text, "tcp"));
    let (host, ports) = address::split_port(endpoint.trim());
    if host.is_empty() || host == "*" {
        return Err(value.error(format!("has no specific address; write {EXAMPLE}")));
    }
    if ports.is_none() && host.contains(':') && !endpoint.contains('[') {
        return Err(value.error(
            "needs brackets around an IPv6 address, and then a port; write it like \
             \"[2001:db8::10]:80\"",
        ));
    }
    let address = address::unicast(value, host, EXAMPLE)?;
    let ports = ports.filter(|ports| !ports.is_empty()).ok_or_else(|| {
        value.error("has no port; add one such as \":80\", a range \":8000-8100\", or \":*\"")
    })?;
    let (first_port, last_port) = read_ports(value, ports)?.into_inner();
    let protocol = match suffix.trim().to_ascii_lowercase().as_str() {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        _ => {
            return Err(value.error(
                "has an unknown protocol; end it with /tcp or /udp, and list it twice for both",
            ));
        }
    };
    Ok(Listen { address, protocol, first_port, last_port })
}

fn read_ports(value: Value, text: &str) -> Result<RangeInclusive<u16>> {
    if text == "*" {
        return Ok(Listen::ALL_PORTS);
    }
    let port = |text: &str| {
        address::port(text).ok_or_else(|| {
            value.error("has an invalid port; write one from 1 to 65535, a range, or * for all")
        })
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (port(first)?, port(last)?);
    if first > last {
        return Err(value.error(format!("has a reversed port range; write {last}-{first}")));
    }
    Ok(first..=last)
}

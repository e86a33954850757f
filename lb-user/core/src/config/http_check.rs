//! The keys that only an `http` check has.

use std::{net::SocketAddr, ops::RangeInclusive};

use super::{HttpCheck, Listen, Protocol, Result, limits, table::Table, value::Value};

pub(super) fn read(table: Table, port: u16, listen: &Listen) -> Result<HttpCheck> {
    let names_a_port = listen.protocol == Protocol::Tcp && listen.ports() != Listen::ALL_PORTS;
    let host = SocketAddr::new(listen.address, if names_a_port { listen.first_port } else { port });
    Ok(HttpCheck {
        port,
        path: table.get_or("path", "/".to_owned(), read_path)?,
        host: table.get_or("host", host.to_string(), read_host)?,
        status: table.get_or("status", vec![200..=399], |list| {
            list.nonempty_items("list the codes that pass")?.map(read_status).collect()
        })?,
        contains: table.get("contains").map(read_contains).transpose()?,
    })
}

fn read_path(value: Value) -> Result<String> {
    let path = value.nonempty_text("a path such as \"/healthz\"")?;
    if !path.starts_with('/') {
        return Err(value.error("does not start with /; write a path such as \"/healthz\""));
    }
    if let Some(c) = path.chars().find(|&c| !c.is_ascii_graphic() || "\"#<>`".contains(c)) {
        let encoded: String = c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
        return Err(value.error(format!("cannot hold {c:?}; remove it, or write it as {encoded}")));
    }
    within_limit(value, path)
}

fn read_host(value: Value) -> Result<String> {
    const EXAMPLE: &str = "a host name such as \"www.example.com\"";
    let host = value.nonempty_text(EXAMPLE)?;
    if let Some(c) = host.chars().find(|&c| !c.is_ascii_alphanumeric() && !"-._:[]".contains(c)) {
        return Err(value.error(format!("cannot hold {c:?}; write {EXAMPLE}, in ASCII")));
    }
    within_limit(value, host)
}

fn read_contains(value: Value) -> Result<String> {
    match value.exact_text("the text that the body must hold, in quotes")? {
        "" => Err(value.error("is empty; write the text that the body must hold, or remove it")),
        text => within_limit(value, text),
    }
}

fn within_limit(value: Value, text: &str) -> Result<String> {
    let limit = limits::HTTP_TEXT_BYTES;
    if text.len() > limit {
        return Err(value.error(format!("is over the limit of {limit} bytes; shorten it")));
    }
    Ok(text.to_owned())
}

fn read_status(value: Value) -> Result<RangeInclusive<u16>> {
    const CODES: RangeInclusive<u16> = 100..=599;
    let Some(text) = value.as_str() else { return value.integer(CODES).map(|code| code..=code) };
    let code = |text: &str| {
        text.trim().parse().ok().filter(|code| CODES.contains(code)).ok_or_else(|| {
            value.error("is not valid; write a code from 100 to 599, or a range like \"200-299\"")
        })
    };
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (code(first)?, code(last)?);
    if first > last {
        return Err(value.error(format!("is a reversed range; write \"{last}-{first}\"")));
    }
    Ok(first..=last)
}

//! The keys of the checks that speak HTTP: `http`, `https` and `grpc`.

use std::{net::SocketAddr, ops::RangeInclusive, sync::Arc};

use super::tls;
use crate::config::{
    GrpcCheck, HttpCheck, Listen, Protocol, Result, Tls, limits,
    syntax::{Table, Value},
};

const LOAD_HEADER: &str = "Turnout-Load";

pub(crate) fn read(table: Table, port: u16, listen: &Listen, is_tls: bool) -> Result<HttpCheck> {
    let (host, tls) = read_origin(table, port, listen, is_tls)?;
    Ok(HttpCheck {
        port,
        path: table.get_or("path", "/".to_owned(), read_path)?,
        host,
        status: table.get_or("status", vec![200..=399], |list| {
            list.nonempty_items("list the codes that pass")?.map(read_status).collect()
        })?,
        contains: table.get("contains").map(read_contains).transpose()?,
        load_header: table.get_or("load_header", LOAD_HEADER.to_owned(), read_header_name)?,
        asks_role: false,
        tls,
    })
}

pub(crate) fn read_grpc(table: Table, port: u16, listen: &Listen) -> Result<GrpcCheck> {
    let tls_key = tls::KEYS.into_iter().find_map(|key| table.get(key));
    let is_tls = table.get_or("tls", tls_key.is_some(), Value::boolean)?;
    if let Some(value) = tls_key.filter(|_| !is_tls) {
        return Err(value.error("contradicts tls = false; remove one of them"));
    }
    let (host, tls) = read_origin(table, port, listen, is_tls)?;
    let service = table.get_or("service", String::new(), |value| {
        within_limit(value, value.exact_text("a name such as \"shop.Orders\"")?.trim())
    })?;
    Ok(GrpcCheck { port, host, service, tls })
}

/// `host` and `server_name` each stand in for the other.
fn read_origin(
    table: Table,
    port: u16,
    listen: &Listen,
    is_tls: bool,
) -> Result<(String, Option<Arc<Tls>>)> {
    let names_a_port = listen.protocol == Protocol::Tcp && listen.ports() != Listen::ALL_PORTS;
    let port = if names_a_port { listen.first_port } else { port };
    let host = table.get("host").map(read_host).transpose()?;
    let tls = is_tls.then(|| tls::read(table, listen.address)).transpose()?;
    let host = host.unwrap_or_else(|| {
        let name = tls.as_ref().map(|tls| &tls.server_name);
        match name.map(|name| name.parse().map_err(|_| name)).unwrap_or(Ok(listen.address)) {
            Ok(address) => SocketAddr::new(address, port).to_string(),
            Err(name) => name.clone(),
        }
    });
    Ok((host, tls.map(Arc::new)))
}

fn read_header_name(value: Value) -> Result<String> {
    const EXAMPLE: &str = "a header's name such as \"X-Load\"";
    let name = value.nonempty_text(EXAMPLE)?;
    if let Some(c) = name.chars().find(|&c| !c.is_ascii_alphanumeric() && !"-._".contains(c)) {
        return Err(value.error(format!("cannot hold {c:?}; write {EXAMPLE}")));
    }
    within_limit(value, name)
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

//! A real server's checkers.

use super::syntax::seconds;
use crate::import::{
    Result,
    draft::{Backend, Keys, duration, list, quoted},
    notes::Notes,
    statement::Statement,
};

/// A setting that a checker also takes from the blocks around it. Returns whether it is one.
pub fn inherit(keys: &mut Keys, statement: &Statement) -> Result<bool> {
    match statement.words()[..] {
        ["delay_loop", time] => keys.set("interval", duration(seconds(statement, time)?)),
        ["connect_timeout" | "misc_timeout", time] => {
            keys.set("timeout", duration(seconds(statement, time)?));
        }
        ["retry" | "nb_get_retry", count] => {
            keys.set("fall", (u32::from(statement.number::<u16>(count)?) + 1).to_string());
        }
        ["virtualhost", host] => keys.set("host", quoted(host)),
        _ => return Ok(false),
    }
    Ok(true)
}

/// One check for each that the checker makes. `None` if the statement is no checker.
pub fn read(
    checker: &Statement,
    inherited: &Keys,
    server: &Backend,
    notes: &mut Notes,
) -> Result<Option<Vec<String>>> {
    let kind = match checker.name() {
        "TCP_CHECK" | "SMTP_CHECK" => "tcp",
        "UDP_CHECK" => "udp",
        "PING_CHECK" => "ping",
        "HTTP_GET" => "http",
        "SSL_GET" => "https",
        "DNS_CHECK" => "dns",
        "MISC_CHECK" => "command",
        _ => return Ok(None),
    };
    let mut keys = Keys::check(kind);
    keys.0.extend(inherited.0.iter().cloned());
    match checker.name() {
        "SMTP_CHECK" => notes.add(&checker.at, "SMTP is not spoken, so a tcp check stands in"),
        "MISC_CHECK" => notes.add(&checker.at, "the command runs as root, and without a shell"),
        // keepalived takes any certificate.
        "SSL_GET" => keys.set("verify", false.to_string()),
        _ => {}
    }
    let (mut urls, mut query) = (Vec::new(), [".", "SOA"]);
    for statement in &checker.block {
        match statement.words()[..] {
            ["connect_port", port] if Some(port) == server.port.as_deref() => {}
            ["connect_port", port] => keys.set("port", statement.number::<u16>(port)?.to_string()),
            ["connect_ip", address] if address == server.host => {}
            ["url"] => urls.push(statement),
            ["name", name] => query[0] = name,
            ["type", record] => query[1] = record,
            ["misc_path", ref line @ ..] => {
                let words = line.iter().flat_map(|it| it.split_whitespace());
                let words = words.map(|word| if word == server.host { "{address}" } else { word });
                keys.set("command", list(words));
            }
            _ if inherit(&mut keys, statement)? => {}
            _ => notes.unknown(statement),
        }
    }
    if kind == "dns" {
        keys.set("query", quoted(query.join(" ")));
    }
    keys.0.retain(|(key, _)| *key != "host" || kind.starts_with("http"));
    if urls.is_empty() {
        return Ok(Some(vec![keys.inline()]));
    }
    Ok(Some(urls.into_iter().map(|it| url(it, keys.clone(), notes)).collect()))
}

fn url(url: &Statement, mut keys: Keys, notes: &mut Notes) -> String {
    let mut codes: Vec<&str> = Vec::new();
    for statement in &url.block {
        match statement.words()[..] {
            ["path", path] => keys.set("path", quoted(path)),
            ["virtualhost", host] => keys.set("host", quoted(host)),
            ["status_code", ref more @ ..] => codes.extend(more),
            _ => notes.unknown(statement),
        }
    }
    keys.set("status", if codes.is_empty() { quoted("200-299") } else { list(codes) });
    keys.inline()
}

//! keepalived: each `virtual_server` is a service. VRRP stays keepalived's work.

mod check;
mod syntax;

use std::{net::Ipv4Addr, path::Path};

use rustc_hash::FxHashMap;

use super::{
    Result,
    draft::{Backend, Draft, Keys, Listen, Site, quoted},
    ipvs::{Method, PERSISTENCE, Virtual, note_tunnel_port},
    notes::Notes,
    statement::{Reader, Statement},
};
use crate::config::{Location, Protocol};

pub fn read(path: &Path, reader: &mut Reader, notes: &mut Notes) -> Result<Site> {
    let statements = syntax::read(path, reader)?;
    let groups =
        statements.iter().filter(|it| matches!(it.words()[..], ["virtual_server_group", _]));
    let groups: FxHashMap<_, _> = groups.map(|group| (group.words[1].as_str(), group)).collect();
    let (mut site, mut unused) = (Site::default(), groups.clone());
    for statement in &statements {
        match statement.words()[..] {
            ["virtual_server", "group", name] => {
                let group = groups.get(name).ok_or_else(|| {
                    statement.error(format!("there is no virtual_server_group {name:?}"))
                })?;
                unused.remove(name);
                let entries: Vec<_> = group.block.iter().map(|it| (it.words(), &it.at)).collect();
                site.services
                    .push(Draft { name: name.into(), ..service(statement, &entries, notes)? });
            }
            ["virtual_server", ref address @ ..] => {
                site.services.push(service(
                    statement,
                    &[(address.to_vec(), &statement.at)],
                    notes,
                )?);
            }
            ["virtual_server_group", _] => {}
            ["vrrp_instance", ..] => {
                notes.add(
                    &statement.at,
                    "keep this in keepalived, which goes on holding the addresses",
                );
                site.has_vrrp = true;
                let named = statement.block.iter().find(|it| it.name() == "interface");
                let name = named.and_then(|it| it.words.get(1));
                site.interfaces.extend(name.filter(|it| !site.interfaces.contains(it)).cloned());
            }
            _ => notes.unknown(statement),
        }
    }
    unused.values().for_each(|group| notes.add(&group.at, "left out: no virtual_server uses it"));
    Ok(site)
}

fn service(
    head: &Statement,
    entries: &[(Vec<&str>, &Location)],
    notes: &mut Notes,
) -> Result<Draft> {
    let named = head.block.iter().rfind(|it| it.name() == "protocol" && it.words.len() == 2);
    let protocol = match named.map(|it| it.words[1].to_uppercase()).as_deref() {
        None | Some("TCP") => Some(Protocol::Tcp),
        Some("UDP") => Some(Protocol::Udp),
        Some(_) => None,
    };
    let mut listens = Vec::new();
    for (words, at) in entries {
        match (&words[..], protocol) {
            (_, None) => notes.add(at, "left out: only TCP and UDP are balanced"),
            (["fwmark", ..] | [], _) => notes.unknown_word(at, "fwmark"),
            ([hosts, port @ ..], Some(protocol)) => {
                let ports = port.first().filter(|port| **port != "0").unwrap_or(&"*");
                listens
                    .extend(range(hosts).iter().map(|host| Listen::new(host, ports, protocol, at)));
            }
        }
    }

    let mut service = Virtual::new(listens, &head.at);
    let (mut method, mut inherited, mut quorum) = (Method::Nat, Keys::default(), None);
    // Servers take their defaults from the whole block, wherever those stand in it.
    let (servers, settings): (Vec<_>, Vec<_>) =
        head.block.iter().partition(|it| matches!(it.name(), "real_server" | "sorry_server"));
    for statement in settings {
        match statement.words()[..] {
            ["protocol", _] => {}
            ["lb_algo" | "lvs_sched", name] => {
                service.scheduler = (name.into(), statement.at.clone())
            }
            ["persistence_timeout"] => service.persistence = Some(PERSISTENCE),
            ["persistence_timeout", time] => {
                service.persistence =
                    Some(syntax::seconds(statement, time)?).filter(|it| !it.is_zero());
            }
            ["ops"] => service.is_one_packet = true,
            ["quorum", weight] => quorum = Some((statement.number::<u32>(weight)?, &statement.at)),
            [flag] if service.flag(flag) => {}
            _ if read_method(&mut method, statement, notes) => {}
            _ if check::inherit(&mut inherited, statement)? => {}
            _ => notes.unknown(statement),
        }
    }

    let mut checks: Option<(Vec<String>, &Location)> = None;
    for statement in servers {
        let (backend, method, own) = real_server(statement, method, &inherited, notes)?;
        match &checks {
            Some((first, at)) if *first != own && !backend.is_backup => {
                notes.add(
                    &statement.at,
                    format!("a service has one check, so this gets that of {at}"),
                );
            }
            None if !backend.is_backup => checks = Some((own, &statement.at)),
            _ => {}
        }
        service.servers.push((backend, method));
    }
    let mut draft = service.finish(notes);
    match checks {
        Some((checks, at)) if !checks.is_empty() => {
            draft.checks = checks.into_iter().map(|check| (check, at.clone())).collect();
            draft.set("when_down", quoted("reject"), at);
        }
        _ => draft.checks.push((quoted("none"), head.at.clone())),
    }
    if let Some((weight, at)) = quorum.filter(|(weight, _)| *weight > 1) {
        let heaviest = draft.backends.iter().map(|it| it.weight).max().unwrap_or(1).max(1);
        notes.add(at, "min_up stands in, which counts backends and not their weights");
        draft.set("min_up", weight.div_ceil(heaviest).to_string(), at);
    }
    Ok(draft)
}

/// `192.0.2.1-9` stands for nine addresses.
fn range(text: &str) -> Vec<String> {
    let addresses = text.split_once('-').and_then(|(first, last)| {
        let ([a, b, c, first], last) =
            (first.parse::<Ipv4Addr>().ok()?.octets(), last.parse().ok()?);
        Some((first..=last).map(|d| Ipv4Addr::new(a, b, c, d).to_string()).collect())
    });
    addresses.unwrap_or_else(|| vec![text.to_owned()])
}

/// Whether the statement names one.
fn read_method(method: &mut Method, statement: &Statement, notes: &mut Notes) -> bool {
    let ["lb_kind" | "lvs_method", kind, ref tunnel @ ..] = statement.words()[..] else {
        return false;
    };
    *method = match (kind, tunnel) {
        ("NAT", _) => Method::Nat,
        ("DR", _) => Method::Route,
        ("TUN", ["type", name, ..]) if let Some(tunnel) = Method::tunnel(name) => tunnel,
        ("TUN", []) => Method::Ipip,
        _ => return false,
    };
    for [_, port] in tunnel.array_windows().filter(|[name, _]| *name == "port") {
        note_tunnel_port(port, &statement.at, notes);
    }
    true
}

fn real_server(
    head: &Statement,
    mut method: Method,
    inherited: &Keys,
    notes: &mut Notes,
) -> Result<(Backend, Method, Vec<String>)> {
    let host =
        head.words.get(1).ok_or_else(|| head.error("this server has no address; add one"))?;
    let mut backend = Backend::new(host, head.words.get(2).map(String::as_str), &head.at);
    backend.is_backup = head.name() == "sorry_server";
    let (mut inherited, mut others) = (inherited.clone(), Vec::new());
    for statement in &head.block {
        match statement.words()[..] {
            ["weight", weight] => backend.weight = statement.number(weight)?,
            _ if read_method(&mut method, statement, notes) => {}
            _ if check::inherit(&mut inherited, statement)? => {}
            _ => others.push(statement),
        }
    }
    let mut checks = Vec::new();
    for statement in others {
        match check::read(statement, &inherited, &backend, notes)? {
            Some(own) => checks.extend(own),
            None => notes.unknown(statement),
        }
    }
    Ok((backend, method, checks))
}

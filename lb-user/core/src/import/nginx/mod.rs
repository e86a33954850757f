//! nginx: each `server` that passes to an upstream or an address is a service.

mod access;
mod syntax;
mod upstream;

use std::{collections::BTreeMap, path::Path};

use rustc_hash::FxHashSet;

use self::syntax::time;
use super::{
    Result,
    draft::{Draft, Keys, Listen, Site, duration, quoted},
    notes::Notes,
    statement::{Reader, Statement},
};
use crate::config::{Protocol, Scheduler, split_port};

const PASSES: [&str; 5] = ["proxy_pass", "grpc_pass", "fastcgi_pass", "uwsgi_pass", "scgi_pass"];

pub fn read(path: &Path, reader: &mut Reader, notes: &mut Notes) -> Result<Site> {
    let (mut site, mut loose) = (Site::default(), Vec::new());
    for statement in syntax::read(path, reader, notes)? {
        match statement.name() {
            name @ ("stream" | "http") => {
                scope(&statement.block, name == "http", &mut site, notes)?
            }
            _ => loose.push(statement),
        }
    }
    // A file that is meant to be included has neither around it.
    let is_http = |it: &Statement| matches!(it.name(), "location" | "ip_hash" | "keepalive");
    scope(&loose, loose.iter().flat_map(|it| &it.block).any(is_http), &mut site, notes)?;
    Ok(site)
}

fn scope(block: &[Statement], is_http: bool, site: &mut Site, notes: &mut Notes) -> Result<()> {
    let (mut upstreams, mut servers, mut inherited) = (BTreeMap::new(), Vec::new(), Vec::new());
    for statement in block {
        match statement.words()[..] {
            ["upstream", name] => {
                let draft = upstream::read(statement, is_http.then_some("80"), notes)?;
                upstreams.insert(name.to_lowercase(), draft);
            }
            ["server"] => servers.push(statement),
            ["proxy_timeout" | "proxy_bind" | "proxy_responses" | "proxy_requests", ..] => {
                inherited.push(statement);
            }
            ["include", _] => {}
            _ => notes.unknown(statement),
        }
    }
    let mut scope = Scope { upstreams: &upstreams, used: FxHashSet::default(), is_http, notes };
    let common_rule = access::first_rule(block.iter().filter(|it| it.name() != "server"));
    for server in servers {
        let access_rule = access::first_rule([server]).or(common_rule.clone());
        site.services
            .extend(scope.server(server, &inherited)?.map(|it| Draft { access_rule, ..it }));
    }
    let used = scope.used;
    if used.is_empty() && site.services.is_empty() {
        inherited.iter().for_each(|it| notes.add(&it.at, "left out: no service has use for it"));
    }
    let mut ports: FxHashSet<_> =
        site.services.iter().flat_map(|it| &it.listens).map(|it| it.ports.clone()).collect();
    let any_rule = access::first_rule(block);
    let mut spare = (8000..=u16::MAX).map(|port| port.to_string());
    for (_, mut draft) in upstreams.into_iter().filter(|(name, _)| !used.contains(name)) {
        let own = draft.backends.first().and_then(|backend| backend.port.clone());
        let port = own.into_iter().chain(&mut spare).find(|port| ports.insert(port.clone()));
        let port = port.unwrap_or_default();
        notes.add(&draft.at, format!("no server leads to this upstream, so it gets port {port}"));
        draft.listens.push(Listen::new("*", &port, Protocol::Tcp, &draft.at));
        // A path with a rule may be what leads to it.
        site.services.push(Draft { access_rule: any_rule.clone(), ..draft });
    }
    Ok(())
}

struct Scope<'a> {
    upstreams: &'a BTreeMap<String, Draft>,
    used: FxHashSet<String>,
    is_http: bool,
    notes: &'a mut Notes,
}

impl Scope<'_> {
    fn server(&mut self, server: &Statement, inherited: &[&Statement]) -> Result<Option<Draft>> {
        let is_pass = |it: &&Statement| PASSES.contains(&it.name()) && it.words.len() == 2;
        // Paths cannot be told apart, so that of `/` takes all, or else the first.
        let passing = server.block.iter().filter(|it| it.block.iter().any(|it| is_pass(&it)));
        let location = passing.min_by_key(|it| it.words() != ["location", "/"]);
        let own =
            server.block.iter().filter(|it| !location.is_some_and(|at| std::ptr::eq(at, *it)));
        let own: Vec<_> = own.chain(location.into_iter().flat_map(|it| &it.block)).collect();
        let Some(pass) = own.iter().copied().find(is_pass) else {
            self.notes.add(&server.at, "this server is left out: it passes nothing on");
            return Ok(None);
        };
        let mut draft = self.target(pass, server);
        if self.is_http {
            self.notes.add(&server.at, "connections are balanced, and not the requests in them");
        }

        let mut idle = Keys::default();
        for &statement in inherited.iter().chain(&own).filter(|it| !std::ptr::eq(**it, pass)) {
            let at = &statement.at;
            match statement.words()[..] {
                ["listen", address, ref options @ ..] => {
                    draft.listens.extend(self.listen(address, options, statement));
                }
                ["proxy_timeout", text] => {
                    let time = duration(time(statement, text)?);
                    idle.set("tcp", time.clone());
                    if !idle.0.contains(&("udp", quoted("0s"))) {
                        idle.set("udp", time);
                    }
                }
                ["proxy_responses", "0" | "1"] | ["proxy_requests", "1"] => {
                    idle.set("udp", quoted("0s"));
                }
                ["proxy_bind", client, "transparent"] if client.starts_with("$remote_addr") => {
                    draft.forward = "dnat";
                }
                ["proxy_bind", source, ..] => draft.set("source", quoted(source), at),
                ["health_check", ref options @ ..] => {
                    draft.checks.push((self.health_check(options, statement)?, at.clone()));
                }
                ["include", _] => {}
                _ => self.notes.unknown(statement),
            }
        }
        if self.is_http && own.iter().all(|it| it.name() != "listen") {
            draft.listens.push(Listen::new("*", "80", Protocol::Tcp, &server.at));
        }
        idle.0.retain(|(name, _)| draft.listens.iter().any(|it| it.protocol.name() == *name));
        if !idle.0.is_empty() {
            draft.set("idle_timeout", idle.table(), &server.at);
        }
        Ok(Some(draft))
    }

    fn target(&mut self, pass: &Statement, server: &Statement) -> Draft {
        let (scheme, rest) = pass.words[1].split_once("://").unwrap_or(("", &pass.words[1]));
        let is_tls = matches!(scheme, "https" | "grpcs");
        if is_tls {
            self.notes.unknown_word(&pass.at, "proxy_ssl");
        }
        let target = match rest.find(['/', '$']).filter(|end| *end > 0 && !scheme.is_empty()) {
            Some(end) if !rest.starts_with("unix:") => {
                self.notes.add(&pass.at, "the path is left out: requests pass unchanged");
                &rest[..end]
            }
            _ => rest,
        };
        let draft = match self.upstreams.get(&target.to_lowercase()) {
            Some(upstream) => {
                self.used.insert(target.to_lowercase());
                upstream.clone()
            }
            None => {
                let port = self.is_http.then_some(if is_tls { "443" } else { "80" });
                let mut draft = Draft::new(&target.replace(['.', ':'], "-"), &pass.at, "full-nat");
                draft.schedule(Scheduler::RoundRobin, false, &pass.at);
                draft.backends.extend(upstream::backend(target, port, pass, self.notes));
                draft
            }
        };
        Draft { at: server.at.clone(), ..draft }
    }

    fn listen(&mut self, address: &str, options: &[&str], statement: &Statement) -> Vec<Listen> {
        let at = &statement.at;
        if address.starts_with("unix:") {
            self.notes.add(at, format!("left out: {address} is not an address and port"));
            return Vec::new();
        }
        let (host, ports) = match address.chars().all(|c| c.is_ascii_digit() || c == '-') {
            true => ("*", Some(address)),
            false => split_port(address),
        };
        let protocol = if options.contains(&"udp") { Protocol::Udp } else { Protocol::Tcp };
        let mut hosts = vec![host];
        for option in options.iter().filter(|option| **option != "udp") {
            match option.split_once('=').unwrap_or((option, "")) {
                ("ipv6only", "off") if host == "::" => hosts.push("*"),
                ("ipv6only", _) => {}
                (name, _) => self.notes.unknown_word(at, name),
            }
        }
        hosts.iter().map(|host| Listen::new(host, ports.unwrap_or("80"), protocol, at)).collect()
    }

    fn health_check(&mut self, options: &[&str], statement: &Statement) -> Result<String> {
        let mut check = Keys::check(if self.is_http { "http" } else { "tcp" });
        for option in options {
            let count = |text| statement.number::<u32>(text).map(|count| count.to_string());
            match option.split_once('=').unwrap_or((option, "")) {
                ("udp", _) => check.set("type", quoted("udp")),
                ("interval", text) => check.set("interval", duration(time(statement, text)?)),
                ("passes", text) => check.set("rise", count(text)?),
                ("fails", text) => check.set("fall", count(text)?),
                ("port", text) => check.set("port", count(text)?),
                ("uri", path) => check.set("path", quoted(path)),
                (name, _) => self.notes.unknown_word(&statement.at, name),
            }
        }
        Ok(check.inline())
    }
}

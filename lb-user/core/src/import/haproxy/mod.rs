//! HAProxy: each `listen` in `mode tcp` is a service, and so is each `frontend` with its backend.

mod check;
mod pool;
mod server;
mod syntax;

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Result,
    draft::{AccessRule, Listen, Site},
    notes::Notes,
    statement::{Reader, Statement},
};
use crate::config::Protocol;

/// A section, with the lines of its `defaults` first.
struct Proxy<'a> {
    head: &'a Statement,
    lines: Vec<&'a Statement>,
}

impl Proxy<'_> {
    fn last(&self, names: &[&str]) -> Option<&Statement> {
        self.lines.iter().copied().rfind(|line| names.contains(&line.name()))
    }

    fn is_usable(&self, notes: &mut Notes) -> bool {
        let why = match (self.last(&["mode"]), self.last(&["disabled", "enabled"])) {
            (_, Some(state)) if state.name() == "disabled" => "it is disabled",
            (Some(mode), _) if mode.words() != ["mode", "tcp"] => "it is not in `mode tcp`",
            _ => return true,
        };
        notes.add(&self.head.at, format!("this {} is left out: {why}", self.head.name()));
        false
    }

    /// The first line that turns clients away, or sends some to one of the `dead_ends`.
    fn access_rule(&self, dead_ends: &FxHashSet<&str>) -> Option<AccessRule> {
        self.lines.iter().find_map(|line| {
            let rule = match line.words()[..] {
                ["tcp-request", _, "reject" | "silent-drop", ..] => AccessRule::Written,
                ["use_backend", name, _, ..] if dead_ends.contains(name) => AccessRule::Written,
                ["bind", ref options @ ..]
                    if options.array_windows().any(|it| *it == ["verify", "required"]) =>
                {
                    AccessRule::Written
                }
                ["bind", ref options @ ..] if options.contains(&"crt-list") => AccessRule::Listed,
                _ => return None,
            };
            Some(rule(line.at.clone()))
        })
    }

    fn is_dead_end(&self) -> bool {
        self.last(&["server", "server-template"]).is_none()
            || self.access_rule(&FxHashSet::default()).is_some()
    }

    /// The backend that takes what no condition does.
    fn choice(&self) -> Option<&Statement> {
        let always = self.lines.iter().find(|it| matches!(it.words()[..], ["use_backend", _]));
        always.copied().or(self.last(&["default_backend"]))
    }
}

pub fn read(path: &Path, reader: &mut Reader, notes: &mut Notes) -> Result<Site> {
    let sections = syntax::sections(&reader.text(path)?, notes)?;
    let proxies = proxies(&sections, notes);
    let pools = proxies.iter().filter(|proxy| proxy.head.name() != "frontend");
    let pools: FxHashMap<_, _> = pools.map(|proxy| (&proxy.head.words[1], proxy)).collect();
    let dead_ends = pools.iter().filter(|(_, pool)| pool.is_dead_end());
    let dead_ends = dead_ends.map(|(name, _)| name.as_str()).collect();

    let (mut site, mut used) = (Site::default(), FxHashSet::default());
    for front in proxies.iter().filter(|proxy| proxy.head.name() != "backend") {
        if !front.is_usable(notes) {
            continue;
        }
        let choice = front.choice().filter(|choice| choice.words.len() == 2);
        let back = match choice {
            Some(choice) => pools.get(&choice.words[1]).copied(),
            None => Some(front).filter(|_| front.head.name() == "listen"),
        };
        let Some(back) = back.filter(|back| back.is_usable(notes)) else {
            notes.add(&front.head.at, "this section is left out: it has no one backend for all");
            continue;
        };
        used.insert(&back.head.words[1]);
        let is_apart = !std::ptr::eq(front, back);
        let (mut lines, mut listens) = (Vec::new(), Vec::new());
        for &line in &front.lines {
            match line.words()[..] {
                ["bind", addresses, ref options @ ..] => {
                    listens.extend(bind(addresses, options, line, notes));
                }
                _ if choice.is_some_and(|choice| std::ptr::eq(choice, line)) => {}
                ["timeout", "client", _] => lines.push(line),
                // What a frontend inherits of a backend's keywords has no effect there.
                _ if is_apart && line.at.line < front.head.at.line && pool::knows(line) => {}
                ["mode" | "enabled", ..] => {}
                _ if is_apart => pool::note(line, notes),
                _ => lines.push(line),
            }
        }
        lines.extend(back.lines.iter().filter(|line| is_apart && line.name() != "bind"));
        let mut draft = pool::read(&front.head.words[1], front.head, &lines, notes)?;
        draft.listens = listens;
        draft.access_rule = front.access_rule(&dead_ends).or(back.access_rule(&dead_ends));
        site.services.push(draft);
    }
    for unused in proxies.iter().filter(|it| it.head.name() == "backend") {
        if !used.contains(&unused.head.words[1]) {
            notes.add(&unused.head.at, "this backend is left out: no service leads to it");
        }
    }
    Ok(site)
}

fn proxies<'a>(sections: &'a [Statement], notes: &mut Notes) -> Vec<Proxy<'a>> {
    let (mut proxies, mut latest) = (Vec::new(), Vec::new());
    let mut named: FxHashMap<&str, Vec<&Statement>> = FxHashMap::default();
    for head in sections {
        let words = head.words();
        let mut lines = match words[..] {
            [.., "from", name] => named.get(name).cloned().unwrap_or_default(),
            ["defaults", ..] => Vec::new(),
            _ => latest.clone(),
        };
        lines.extend(&head.block);
        match words[..] {
            ["defaults", ref rest @ ..] => {
                named.extend(rest.first().map(|name| (*name, lines.clone())));
                latest = lines;
            }
            ["frontend" | "backend" | "listen", _, ..] => proxies.push(Proxy { head, lines }),
            _ => notes.unknown(head),
        }
    }
    proxies
}

fn bind(addresses: &str, options: &[&str], line: &Statement, notes: &mut Notes) -> Vec<Listen> {
    let mut listens = Vec::new();
    for text in addresses.split(',') {
        let Some((host, Some(ports))) = syntax::address(text) else {
            notes.add(&line.at, format!("left out: {text} is not a TCP address and port"));
            continue;
        };
        listens.push(Listen::new(host, ports, Protocol::Tcp, &line.at));
        if host == "::" && !options.contains(&"v6only") {
            listens.push(Listen::new("*", ports, Protocol::Tcp, &line.at));
        }
    }
    for (name, _) in server::options(options).filter(|it| !matches!(it.0, "v4v6" | "v6only")) {
        notes.unknown_word(&line.at, name);
    }
    listens
}

//! Writes the drafts, less whatever the reader of our own files would refuse. That reader says
//! why, so no rule of the configuration is repeated here.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Host, Result,
    draft::{AccessRule, Backend, Draft, Listen, Site, list, quoted},
    notes::Notes,
};
use crate::config::{self, ConfigError, Files, Location};

/// From the ranges that are kept for examples.
const STAND_INS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 254)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0xfffe)),
];
const ANY_TOP: &str = "interface = 'eth0'\n";

/// The file, and how many services it has.
pub fn sift(
    mut site: Site,
    host: &Host,
    path: &Path,
    files: &dyn Files,
    notes: &mut Notes,
) -> Result<(String, usize)> {
    let top = top_level(&site, host, &Location { file: path.into(), line: 1 }, notes);
    let mut sieve = Sieve { files, notes };
    sieve.place_listens(&mut site.services, host);
    let addresses: FxHashSet<_> =
        site.services.iter().flat_map(|it| &it.listens).map(|it| it.host.clone()).collect();
    let (mut drafts, mut names) = (Vec::new(), FxHashMap::default());
    for mut draft in site.services {
        if let Some(rule) = draft.access_rule.as_ref().filter(|_| !host.is_guarded) {
            let why = match rule {
                AccessRule::Written(at) => format!(
                    "it would let in the clients that {at} keeps out; filter them before the \
                     balancer, and"
                ),
                AccessRule::Unread(at) => {
                    format!("what {at} includes may keep clients out; make that readable, or")
                }
                AccessRule::Listed(at) => {
                    format!(
                        "the `crt-list` at {at} may demand client certificates; if it does not,"
                    )
                }
            };
            let message = format!("the service is left out: {why} give --ignore-access-rules");
            sieve.notes.add(&draft.at, message);
            continue;
        }
        sieve.sift_backends(&mut draft, &addresses);
        let mut alone = vec![draft];
        sieve.sift(ANY_TOP, &mut alone, |_| true)?;
        if let Some(mut draft) = alone.pop() {
            draft.name = unique(&draft.name, &mut names);
            drafts.push(draft);
        }
    }
    // Together, only overlapping ranges are a part's fault. All else is a limit.
    let text = sieve.sift(&top, &mut drafts, |part| matches!(part, Part::Listen(_)))?;
    Ok((text, drafts.len()))
}

fn top_level(site: &Site, host: &Host, at: &Location, notes: &mut Notes) -> String {
    let known = [&host.interfaces, &site.interfaces].into_iter().find(|it| !it.is_empty());
    let interfaces = known.map(list).unwrap_or_else(|| {
        notes.add(at, "no interface is named, so \"eth0\" stands in; give --interface");
        quoted("eth0")
    });
    format!("interface = {interfaces}\n{}", if site.has_vrrp { "claim = false\n" } else { "" })
}

fn unique(wanted: &str, taken: &mut FxHashMap<String, u32>) -> String {
    let mut name = wanted.to_owned();
    while taken.contains_key(&name) {
        let count = taken.entry(wanted.to_owned()).and_modify(|count| *count += 1).or_default();
        name = format!("{wanted}-{count}");
    }
    taken.insert(name.clone(), 1);
    name
}

/// What a line of the file was written for.
#[derive(Clone, Copy)]
enum Part {
    Service,
    Listen(usize),
    Key(usize),
    Check(usize),
    Backend(usize),
}

struct Sieve<'a> {
    files: &'a dyn Files,
    notes: &'a mut Notes,
}

impl Sieve<'_> {
    /// Gives wildcards addresses. As in a kernel, a listen on the address itself comes first.
    fn place_listens(&mut self, drafts: &mut [Draft], host: &Host) {
        let mut owners = FxHashMap::default();
        for wildcards in [false, true] {
            for (index, draft) in drafts.iter_mut().enumerate() {
                for listen in std::mem::take(&mut draft.listens) {
                    if listen.is_wildcard() != wildcards {
                        draft.listens.push(listen);
                        continue;
                    }
                    for listen in self.specific(listen, host) {
                        match owners.get(&listen.text()) {
                            None => {
                                owners.insert(listen.text(), (index, listen.at.clone()));
                                draft.listens.push(listen);
                            }
                            Some((owner, _)) if *owner == index => {}
                            Some((_, first)) => self.notes.add(
                                &listen.at,
                                format!("{} is left out: {first} has it", listen.text()),
                            ),
                        }
                    }
                }
            }
        }
    }

    fn specific(&mut self, listen: Listen, host: &Host) -> Vec<Listen> {
        if !listen.is_wildcard() {
            return vec![listen];
        }
        let known = if host.addresses.is_empty() { &STAND_INS[..] } else { &host.addresses };
        let own = known.iter().filter(|it| it.is_ipv6() == listen.host.contains(':'));
        let all: Vec<_> = own.map(|it| Listen { host: it.to_string(), ..listen.clone() }).collect();
        let wildcard = listen.text();
        match all.first() {
            None => self
                .notes
                .add(&listen.at, format!("{wildcard} is left out: no --address is of its family")),
            Some(Listen { host: stand_in, .. }) if host.addresses.is_empty() => self.notes.add(
                &listen.at,
                format!("{wildcard} needs an address, so {stand_in} stands in; give --address"),
            ),
            Some(_) => {}
        }
        all
    }

    /// One by one, so that many bad ones cost no more than their number.
    fn sift_backends(&mut self, draft: &mut Draft, services: &FxHashSet<String>) {
        let mut places = FxHashMap::default();
        for backend in std::mem::take(&mut draft.backends) {
            if let Err(why) = self.judge(&backend, draft.forward, services) {
                self.notes.add(&backend.at, format!("left out: {why}"));
                continue;
            }
            let place = *places.entry(backend.address()).or_insert(draft.backends.len());
            match draft.backends.get_mut(place) {
                Some(first) if first.is_backup == backend.is_backup => {
                    first.weight = first.weight.saturating_add(backend.weight);
                    let message = format!("it repeats {}, which gets its weight", first.at);
                    self.notes.add(&backend.at, message);
                }
                Some(first) => {
                    self.notes.add(&backend.at, format!("left out: it repeats {}", first.at))
                }
                None => draft.backends.push(backend),
            }
        }
    }

    fn judge(
        &self,
        backend: &Backend,
        forward: &str,
        services: &FxHashSet<String>,
    ) -> std::result::Result<(), String> {
        if services.contains(&backend.host) {
            return Err(format!("{} is a service's address, so it is no other host", backend.host));
        }
        // An address of the backend's family that is surely not its own.
        let own = if backend.host.contains(':') { "[100::1]" } else { "240.0.0.1" };
        let file = format!(
            "{ANY_TOP}[service.a]\nlisten = '{own}:1'\nforward = '{forward}'\n\
             backends = [{}]",
            Backend { is_backup: false, ..backend.clone() }.toml()
        );
        config::parse(&file).map(drop).map_err(ConfigError::into_message)
    }

    fn sift(
        &mut self,
        top: &str,
        drafts: &mut Vec<Draft>,
        may_go: impl Fn(Part) -> bool,
    ) -> Result<String> {
        loop {
            drafts.retain(|draft| self.is_whole(draft));
            let (text, parts) = write(top, drafts);
            let Err(error) = config::load(Path::new(Output::PATH), &Output(&text, self.files))
            else {
                return Ok(text);
            };
            let part = error.line().and_then(|line| *parts.get(line as usize - 1)?);
            let Some((index, part)) = part.filter(|(_, part)| may_go(*part)) else {
                return Err(ConfigError::in_file(Path::new("the result"), error.into_message()));
            };
            let draft = &mut drafts[index];
            let (at, what) = match part {
                Part::Listen(nth) => (draft.listens.remove(nth).at, "left out"),
                Part::Key(nth) => (draft.keys.0.remove(nth).1.1, "left out"),
                Part::Check(nth) => (draft.checks.remove(nth).1, "the check is left out"),
                Part::Backend(nth) => (draft.backends.remove(nth).at, "left out"),
                Part::Service => (drafts.remove(index).at, "the service is left out"),
            };
            self.notes.add(&at, format!("{what}: {}", error.into_message()));
        }
    }

    fn is_whole(&mut self, draft: &Draft) -> bool {
        let lack = match (&draft.listens[..], &draft.backends[..]) {
            ([], _) => "address to listen on",
            (_, []) => "backend",
            _ => return true,
        };
        self.notes.add(&draft.at, format!("the service is left out: it has no {lack}"));
        false
    }
}

/// With each line's service and part. Every part has a line of its own.
fn write(top: &str, drafts: &[Draft]) -> (String, Vec<Option<(usize, Part)>>) {
    let (mut text, mut parts) = (top.to_owned(), vec![None; top.lines().count()]);
    for (index, draft) in drafts.iter().enumerate() {
        let is_bare = draft.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let name = if is_bare && !draft.name.is_empty() {
            draft.name.clone()
        } else {
            quoted(&draft.name)
        };
        let mut lines =
            vec![(String::new(), Part::Service), (format!("[service.{name}]"), Part::Service)];
        lines.extend(array(
            "listen",
            draft.listens.iter().map(|it| quoted(it.text())),
            Part::Listen,
        ));
        lines.push((format!("forward = {}", quoted(draft.forward)), Part::Service));
        let keys = draft.keys.0.iter().enumerate();
        lines.extend(
            keys.map(|(nth, (key, (value, _)))| (format!("{key} = {value}"), Part::Key(nth))),
        );
        lines.extend(array("check", draft.checks.iter().map(|it| it.0.clone()), Part::Check));
        lines.extend(array("backends", draft.backends.iter().map(Backend::toml), Part::Backend));
        for (line, part) in lines {
            text.extend([&line, "\n"]);
            parts.push(Some((index, part)));
        }
    }
    (text, parts)
}

fn array(
    key: &str,
    items: impl Iterator<Item = String>,
    part: fn(usize) -> Part,
) -> Vec<(String, Part)> {
    match &items.collect::<Vec<_>>()[..] {
        [] => Vec::new(),
        [only] => vec![(format!("{key} = {only}"), part(0))],
        items => {
            let lines = items.iter().enumerate().map(|(nth, it)| (format!("    {it},"), part(nth)));
            let (first, last) =
                ((format!("{key} = ["), Part::Service), ("]".into(), Part::Service));
            [first].into_iter().chain(lines).chain([last]).collect()
        }
    }
}

/// The text as a file, beside the real ones that it may name.
struct Output<'a>(&'a str, &'a dyn Files);

impl Output<'_> {
    const PATH: &'static str = "the result";
}

impl Files for Output<'_> {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        match path == Path::new(Self::PATH) {
            true => Ok(self.0.bytes().take(max_bytes).collect()),
            false => self.1.read(path, max_bytes),
        }
    }

    fn expand(&self, directory: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
        self.1.expand(directory, pattern)
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

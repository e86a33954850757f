//! The lines of a backend: its servers, and how one is chosen.

use super::{
    check::{Probing, Question},
    server::Settings,
    syntax::time,
};
use crate::{
    config::{Location, Scheduler},
    import::{
        Result,
        draft::{Draft, duration, quoted},
        notes::Notes,
        statement::Statement,
    },
};

/// Whether the line is about a backend, whatever becomes of it there.
pub fn knows(line: &Statement) -> bool {
    matches!(
        line.words()[..],
        ["balance" | "hash-type" | "default-server" | "source" | "http-check" | "tcp-check", ..]
            | ["timeout", "server" | "tunnel" | "check", _]
            | ["option", "httpchk" | "redis-check" | "tcp-check" | "allbackups", ..]
    )
}

pub fn note(line: &Statement, notes: &mut Notes) {
    match line.words()[..] {
        [family @ ("option" | "timeout" | "tcp-check" | "http-check" | "balance"), name, ..] => {
            notes.unknown_word(&line.at, &format!("{family} {name}"));
        }
        _ => notes.unknown(line),
    }
}

pub fn read(
    name: &str,
    head: &Statement,
    lines: &[&Statement],
    notes: &mut Notes,
) -> Result<Draft> {
    let mut draft = Draft::new(name, &head.at, "full-nat");
    let has = |words: &[&str]| lines.iter().any(|line| line.words().starts_with(words));
    let hashing =
        if has(&["hash-type", "consistent"]) { Scheduler::Ring } else { Scheduler::Modulo };
    draft.schedule(Scheduler::RoundRobin, false, &head.at);
    let (mut defaults, mut question) = (Settings::default(), Question::default());
    let mut probing: Option<(Probing, &Location)> = None;
    let (mut idle, mut expiry) = ([None; 3], None);

    for line in lines {
        let at = &line.at;
        match line.words()[..] {
            ["server", name, address, ref options @ ..]
            | ["server-template", name, _, address, ref options @ ..] => {
                let mut own = defaults.clone();
                own.apply(options, line, &mut draft, notes)?;
                let Some(backend) = own.backend(name, address, line) else {
                    notes.add(at, format!("left out: {address} is not a TCP address and port"));
                    continue;
                };
                draft.backends.push(backend);
                match &probing {
                    Some((first, _)) if *first == own.probing => {}
                    Some((first, place)) if first.is_on => {
                        notes.add(
                            at,
                            format!("a service has one check, so this gets that of {place}"),
                        );
                    }
                    Some((_, place)) => {
                        notes.add(
                            place,
                            format!("a service has one check, so this gets that of {at}"),
                        );
                        probing = Some((own.probing, at));
                    }
                    None => probing = Some((own.probing, at)),
                }
            }
            ["default-server", ref options @ ..] => {
                defaults.apply(options, line, &mut draft, notes)?
            }
            ["source", ..] => defaults.apply(&line.words(), line, &mut draft, notes)?,
            ["balance", "roundrobin" | "static-rr"] => {
                draft.schedule(Scheduler::RoundRobin, false, at)
            }
            ["balance", "leastconn"] => draft.schedule(Scheduler::LeastConn, false, at),
            ["balance", "random(1)"] => draft.schedule(Scheduler::Random, false, at),
            ["balance", "random" | "random(2)"] => draft.schedule(Scheduler::TwoChoices, false, at),
            ["balance", "source"] | ["balance", "hash", "src"] => draft.schedule(hashing, true, at),
            ["balance", "first"] => {
                notes.add(at, "failover stands in: it does not go back to an earlier server");
                draft.schedule(Scheduler::Failover, false, at);
            }
            ["timeout", side @ ("client" | "server" | "tunnel"), text] => {
                let place = ["client", "server", "tunnel"].iter().position(|it| *it == side);
                idle[place.unwrap_or_default()] = Some((time(line, text)?, at));
            }
            ["stick-table", "type", "ip" | "ipv6", ref rest @ ..] => {
                let expire = rest.array_windows().find(|[name, _]| *name == "expire");
                expiry = expire.map(|[_, text]| time(line, text)).transpose()?;
                if !has(&["stick", "on", "src"]) {
                    note(line, notes);
                }
            }
            ["mode" | "enabled" | "hash-type", ..]
            | ["option", "allbackups"]
            | ["stick", "on", "src"] => {}
            _ if question.apply(line, notes)? => {}
            _ => note(line, notes),
        }
    }

    if let Some(stick) = lines.iter().find(|line| line.words() == ["stick", "on", "src"]) {
        let longest = crate::config::limits::IDLE_TIMEOUT;
        draft.set("sticky", duration(expiry.unwrap_or(longest)), &stick.at);
    }
    // `timeout tunnel` takes the place of both others, and otherwise the first to run out counts.
    let [client, server, tunnel] = idle;
    if let Some((time, at)) = tunnel.or(client.into_iter().chain(server).min_by_key(|it| it.0)) {
        draft.set("idle_timeout", duration(time), at);
    }
    if let Some((probing, at)) = probing {
        draft.checks.push((question.toml(&probing), at.clone()));
        if probing.is_on {
            draft.set("when_down", quoted("reject"), at);
        }
    }
    let second_backup = draft.backends.iter().filter(|backend| backend.is_backup).nth(1);
    if let Some(backup) = second_backup.filter(|_| !has(&["option", "allbackups"])) {
        notes.add(&backup.at, "all backups join together, as with `option allbackups`");
    }
    Ok(draft)
}

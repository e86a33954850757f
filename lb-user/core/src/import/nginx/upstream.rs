//! An `upstream` block: backends and the way to choose among them.

use super::syntax::time;
use crate::{
    config::{Scheduler, split_port},
    import::{
        Result,
        draft::{Backend, Draft, duration},
        notes::Notes,
        statement::Statement,
    },
};

pub fn read(upstream: &Statement, default_port: Option<&str>, notes: &mut Notes) -> Result<Draft> {
    let mut draft = Draft::new(&upstream.words[1], &upstream.at, "full-nat");
    draft.schedule(Scheduler::RoundRobin, false, &upstream.at);
    for statement in &upstream.block {
        let at = &statement.at;
        match statement.words()[..] {
            ["server", address, ref options @ ..] => {
                if let Some(backend) = backend(address, default_port, statement, notes) {
                    add_server(&mut draft, backend, options, statement, notes)?;
                }
            }
            ["least_conn"] => draft.schedule(Scheduler::LeastConn, false, at),
            ["ip_hash"] => draft.schedule(Scheduler::Maglev, true, at),
            ["random"] => draft.schedule(Scheduler::Random, false, at),
            ["random", "two"] | ["random", "two", "least_conn"] => {
                draft.schedule(Scheduler::TwoChoices, false, at);
            }
            [name @ ("least_time" | "random"), ..] => {
                let like =
                    if name == "random" { Scheduler::TwoChoices } else { Scheduler::LeastConn };
                notes.add(at, format!("times are not measured, so {} stands in", like.name()));
                draft.schedule(like, false, at);
            }
            ["hash", key, ref rest @ ..] => {
                let scheduler =
                    if rest == ["consistent"] { Scheduler::Ring } else { Scheduler::Modulo };
                let key = key.replace(['{', '}'], "").replace("binary_", "");
                let is_flow =
                    ["", ":"].map(|it| format!("$remote_addr{it}$remote_port")).contains(&key);
                if key != "$remote_addr" && !is_flow {
                    notes.add(at, "this `hash` key has no equivalent, so the flow is hashed");
                }
                draft.schedule(scheduler, key == "$remote_addr", at);
            }
            ["include", _] => {}
            _ => notes.unknown(statement),
        }
    }
    Ok(draft)
}

pub fn backend(
    address: &str,
    default_port: Option<&str>,
    statement: &Statement,
    notes: &mut Notes,
) -> Option<Backend> {
    if address.starts_with("unix:") || address.contains('$') {
        notes.add(&statement.at, format!("left out: {address} is not a fixed address and port"));
        return None;
    }
    let (host, port) = split_port(address);
    Some(Backend::new(host, port.or(default_port), &statement.at))
}

fn add_server(
    draft: &mut Draft,
    mut backend: Backend,
    options: &[&str],
    statement: &Statement,
    notes: &mut Notes,
) -> Result<()> {
    for option in options {
        match option.split_once('=').unwrap_or((option, "")) {
            ("weight", weight) => backend.weight = statement.number(weight)?,
            ("backup", _) => backend.is_backup = true,
            ("slow_start", text) => {
                draft.set("slow_start", duration(time(statement, text)?), &statement.at);
            }
            // Host names are always resolved again.
            ("down" | "drain" | "resolve", _) => {}
            (name, _) => notes.unknown_word(&statement.at, name),
        }
    }
    if options.contains(&"down") || options.contains(&"drain") {
        backend.weight = 0;
    }
    draft.backends.push(backend);
    Ok(())
}

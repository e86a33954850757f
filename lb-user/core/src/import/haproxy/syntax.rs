//! HAProxy's file as sections, each a statement whose block is its lines.

use std::time::Duration;

use crate::{
    config::{ConfigError, Location},
    import::{
        Result,
        notes::Notes,
        statement::{Statement, Text},
    },
};

const SECTIONS: [&str; 18] = [
    "acme",
    "backend",
    "cache",
    "crt-store",
    "defaults",
    "fcgi-app",
    "frontend",
    "global",
    "http-errors",
    "listen",
    "log-forward",
    "mailers",
    "peers",
    "program",
    "resolvers",
    "ring",
    "traces",
    "userlist",
];

pub fn sections(text: &Text, notes: &mut Notes) -> Result<Vec<Statement>> {
    let (mut sections, mut conditions) = (Vec::<Statement>::new(), 0_u32);
    for (at, line) in text.lines() {
        let words = words(line, &at)?;
        let Some(name) = words.first().map(String::as_str) else { continue };
        let is_section = SECTIONS.contains(&name);
        match name {
            ".if" => {
                notes.add(&at, "conditions are not evaluated, so all up to `.endif` is left out");
                conditions += 1;
            }
            ".endif" => conditions = conditions.saturating_sub(1),
            // An access rule counts, whatever its condition.
            _ if conditions > 0 && name != "tcp-request" => {}
            _ => {
                let statement = Statement { words, at, block: Vec::new() };
                match sections.last_mut() {
                    _ if is_section => sections.push(statement),
                    Some(section) => section.block.push(statement),
                    None if statement.name().starts_with('.') => notes.unknown(&statement),
                    None => {
                        return Err(
                            statement.error("is outside any section; is this HAProxy's file?")
                        );
                    }
                }
            }
        }
    }
    Ok(sections)
}

/// HAProxy's manual, "Quoting and escaping". It is not a shell's: `\r` and `\n` are the control
/// characters, and `#` begins a comment even within a word.
fn words(line: &str, at: &Location) -> Result<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('#', None) => break,
            (' ' | '\t', None) => words.extend(word.take()),
            ('"' | '\'', None) => (quote, _) = (Some(c), word.get_or_insert_default()),
            _ if quote == Some(c) => quote = None,
            ('\\', None | Some('"')) => {
                word.get_or_insert_default().push(
                    match chars.next_if(|c| " #\\'\"$rnt".contains(*c)) {
                        Some('r') => '\r',
                        Some('n') => '\n',
                        Some('t') => '\t',
                        escaped => escaped.unwrap_or('\\'),
                    },
                );
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    match quote {
        Some(quote) => {
            Err(ConfigError::at(at, format!("a {quote} is not closed; try `haproxy -c`")))
        }
        None => Ok(words),
    }
}

/// A number without a unit is in milliseconds.
pub fn time(statement: &Statement, text: &str) -> Result<Duration> {
    statement.time(text, "ms")
}

/// The last colon comes before the port, even in an IPv6 address without brackets. `None` for a
/// socket that is not TCP's.
pub fn address(text: &str) -> Option<(&str, Option<&str>)> {
    let (family, rest) = text.split_once('@').unwrap_or(("tcp", text));
    let is_tcp = ["tcp", "tcp4", "tcp6", "ipv4", "ipv6"].contains(&family);
    if !is_tcp || rest.starts_with('/') {
        return None;
    }
    let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
        Some((host, port)) => (host, Some(port).filter(|port| !matches!(*port, "" | "0"))),
        None => (rest, None),
    };
    let is_any_v6 = family.ends_with('6') && matches!(host, "" | "*");
    Some((if is_any_v6 { "::" } else { host.trim_matches(['[', ']']) }, port))
}

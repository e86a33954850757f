//! What was left out, or works otherwise here.

use std::{collections::BTreeSet, fmt};

use serde::Serialize;

use super::statement::Statement;
use crate::{config::Location, text::printable};

/// It names keywords, but quotes no unknown statement's values, which may be passwords.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Note {
    pub file: String,
    pub line: u32,
    pub message: String,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

/// A statement that several services inherit is noted once.
#[derive(Default)]
pub struct Notes(BTreeSet<Note>);

impl Notes {
    pub fn add(&mut self, at: &Location, message: impl fmt::Display) {
        let (file, message) = (one_line(at.file.display()), one_line(message));
        self.0.insert(Note { file, line: at.line, message });
    }

    pub fn unknown(&mut self, statement: &Statement) {
        self.unknown_word(&statement.at, statement.name());
    }

    pub fn unknown_word(&mut self, at: &Location, word: &str) {
        match CONSEQUENCES.iter().find(|(words, _)| words.contains(&word)) {
            Some((_, effect)) => self.add(at, format!("`{word}` has no equivalent: {effect}")),
            None => self.add(at, format!("`{word}` has no equivalent")),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_list(self) -> Vec<Note> {
        self.0.into_iter().collect()
    }
}

/// The omissions that change who gets in, or what backends must speak.
const CONSEQUENCES: [(&[&str], &str); 5] = [
    (
        &["allow", "deny", "tcp-request", "auth_basic"],
        "EVERY CLIENT IS LET IN, and the host's firewall does not see these packets",
    ),
    (&["ssl", "proxy_ssl"], "TLS passes through, so clients and backends must agree on it"),
    (
        &["proxy_protocol", "send-proxy", "send-proxy-v2", "accept-proxy"],
        "no PROXY header is added or removed; with dnat, l2 or a tunnel, backends see the client",
    ),
    (&["ssl_preread", "use_backend", "use-server"], "a backend is chosen before any data is sent"),
    (&["max_fails", "fail_timeout"], "checks take a backend out, and failed connections do not"),
];

/// So that it stays a comment, and cannot steer a terminal.
fn one_line(text: impl fmt::Display) -> String {
    printable(&text.to_string().chars().take(400).collect::<String>())
}

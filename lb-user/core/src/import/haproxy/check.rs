//! A check, which HAProxy spreads over a server's options and its section's lines.

use super::syntax::time;
use crate::import::{
    Result,
    draft::{Keys, duration, list, quoted},
    notes::Notes,
    statement::Statement,
};

/// A server's part: whether, when and where.
#[derive(Clone, PartialEq)]
pub struct Probing {
    pub is_on: bool,
    timing: Keys,
    has_tls: bool,
    tls: Keys,
}

impl Default for Probing {
    fn default() -> Self {
        let timing = Keys(vec![("interval", quoted("2s"))]);
        Self { is_on: false, timing, has_tls: false, tls: Keys::default() }
    }
}

impl Probing {
    /// Whether the option is a check's.
    pub fn apply(&mut self, name: &str, value: &str, line: &Statement) -> Result<bool> {
        let count = || line.number::<u32>(value).map(|count| count.to_string());
        match name {
            "check" | "no-check" => self.is_on = name == "check",
            "inter" => self.timing.set("interval", duration(time(line, value)?)),
            "rise" => self.timing.set("rise", count()?),
            "fall" => self.timing.set("fall", count()?),
            "port" => self.timing.set("port", count()?),
            "ssl" | "check-ssl" => self.has_tls = true,
            "verify" => self.tls.set("verify", (value != "none").to_string()),
            "ca-file" => self.tls.set("ca_file", quoted(value)),
            "check-sni" | "verifyhost" => self.tls.set("server_name", quoted(value)),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// The section's part: what is asked.
#[derive(Default)]
pub struct Question {
    is_http: bool,
    http: Keys,
    redis: Option<Keys>,
    either: Keys,
}

impl Question {
    /// Whether the line is a check's.
    pub fn apply(&mut self, line: &Statement, notes: &mut Notes) -> Result<bool> {
        match line.words()[..] {
            ["option", "httpchk", ref request @ ..] => {
                self.is_http = true;
                match *request {
                    [] => {}
                    [path] => self.http.set("path", quoted(path)),
                    [method, path, ref version @ ..] => {
                        self.request(&["meth", method, "uri", path], line, notes);
                        let headers = version.iter().flat_map(|text| text.lines().skip(1));
                        for (name, value) in headers.filter_map(|header| header.split_once(':')) {
                            self.request(&["hdr", name, value.trim()], line, notes);
                        }
                    }
                }
            }
            ["no", "option", "httpchk"] => self.is_http = false,
            ["http-check", "send", ref parts @ ..] => self.request(parts, line, notes),
            ["http-check", "expect", "status", codes] => {
                self.http.set("status", list(codes.split(',')))
            }
            ["http-check", "expect", "string", text] => self.http.set("contains", quoted(text)),
            ["option", "redis-check"] => drop(self.redis.get_or_insert_default()),
            // The customary way to find Redis's primary.
            ["tcp-check", "expect", "string", role @ ("role:master" | "role:slave")] => {
                let role = if role == "role:master" { "primary" } else { "replica" };
                self.redis.get_or_insert_default().set("role", quoted(role));
            }
            ["option", "tcp-check"] | ["tcp-check" | "http-check", "connect"] => {}
            ["tcp-check" | "http-check", "connect", "port", port] => {
                self.either.set("port", line.number::<u16>(port)?.to_string());
            }
            ["timeout", "check", text] => self.either.set("timeout", duration(time(line, text)?)),
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn request(&mut self, mut parts: &[&str], line: &Statement, notes: &mut Notes) {
        while let [name, value, rest @ ..] = parts {
            parts = rest;
            match (*name, rest) {
                ("uri", _) => self.http.set("path", quoted(value)),
                ("hdr", [host, ..]) if value.eq_ignore_ascii_case("host") => {
                    self.http.set("host", quoted(host));
                }
                ("meth", _) if *value != "GET" => {
                    notes.add(&line.at, format!("the check sends GET, and not {value}"))
                }
                ("meth" | "ver", _) => {}
                _ => notes.unknown_word(&line.at, name),
            }
            if *name == "hdr" {
                parts = rest.get(1..).unwrap_or_default();
            }
        }
    }

    pub fn toml(&self, probing: &Probing) -> String {
        let (kind, own) = match (&self.redis, self.is_http) {
            _ if !probing.is_on => return quoted("none"),
            (_, true) if probing.has_tls => ("https", vec![&self.http, &probing.tls]),
            (_, true) => ("http", vec![&self.http]),
            (Some(redis), _) => ("redis", vec![redis]),
            (None, false) => ("tcp", Vec::new()),
        };
        let mut check = Keys::check(kind);
        for (key, value) in
            own.into_iter().chain([&probing.timing, &self.either]).flat_map(|it| &it.0)
        {
            check.set(key, value.clone());
        }
        check.inline()
    }
}

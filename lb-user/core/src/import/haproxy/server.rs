//! A `server` line, after the options of `default-server`.

use super::{check::Probing, syntax};
use crate::import::{
    Result,
    draft::{Backend, Draft, duration, quoted},
    notes::Notes,
    statement::Statement,
};

/// The options of `server` and `bind` that a value follows.
const VALUED: &str = "addr agent-addr agent-inter agent-port agent-send alpn backlog ca-file \
    check-alpn check-proto check-sni ciphers ciphersuites cookie crl-file crt crt-list curves \
    downinter error-limit fall fastinter guid hash-key id init-addr init-state inter interface \
    maxconn maxqueue minconn mss name namespace nice npn observe on-error on-marked-down \
    on-marked-up pool-low-conn pool-max-conn pool-purge-delay port process proto \
    proxy-v2-options redir resolve-net resolve-opts resolve-prefer resolvers rise slowstart sni \
    socks4 source ssl-max-ver ssl-min-ver tcp-ut thread track usesrc verify verifyhost weight";

/// Each with its value, which is empty if it takes none.
pub fn options<'a>(words: &[&'a str]) -> impl Iterator<Item = (&'a str, &'a str)> {
    let mut words = words.iter().copied();
    std::iter::from_fn(move || {
        let name = words.next()?;
        let has_value = VALUED.split_whitespace().any(|known| known == name);
        Some((name, has_value.then(|| words.next()).flatten().unwrap_or_default()))
    })
}

#[derive(Clone)]
pub struct Settings {
    weight: u32,
    is_backup: bool,
    is_disabled: bool,
    pub probing: Probing,
}

impl Default for Settings {
    fn default() -> Self {
        Self { weight: 1, is_backup: false, is_disabled: false, probing: Probing::default() }
    }
}

impl Settings {
    /// What Turnout sets for a whole service goes to the `draft`.
    pub fn apply(
        &mut self,
        words: &[&str],
        line: &Statement,
        draft: &mut Draft,
        notes: &mut Notes,
    ) -> Result<()> {
        for (name, value) in options(words) {
            match (name, value) {
                ("weight", _) => self.weight = line.number(value)?,
                ("backup" | "no-backup", _) => self.is_backup = name == "backup",
                ("disabled" | "enabled", _) => self.is_disabled = name == "disabled",
                ("slowstart", _) => {
                    draft.set("slow_start", duration(syntax::time(line, value)?), &line.at);
                }
                ("on-marked-down", "shutdown-sessions") => {
                    draft.set("down_grace", quoted("0s"), &line.at);
                }
                ("usesrc", "client" | "clientip") => draft.forward = "dnat",
                ("source", "0.0.0.0") => {}
                ("source", _) => draft.set("source", quoted(value), &line.at),
                _ if self.probing.apply(name, value, line)? && name != "ssl" => {}
                _ => notes.unknown_word(&line.at, name),
            }
        }
        Ok(())
    }

    pub fn backend(&self, name: &str, address: &str, line: &Statement) -> Option<Backend> {
        let (host, port) = syntax::address(address)?;
        // A signed port is an offset from the one that the client asked for.
        if port.is_some_and(|port| port.starts_with(['+', '-'])) {
            return None;
        }
        // A host name stands for each of its addresses, which cannot share a name.
        let name = host.parse::<std::net::IpAddr>().is_ok().then(|| name.to_owned());
        let weight = if self.is_disabled { 0 } else { self.weight };
        Some(Backend {
            name,
            weight,
            is_backup: self.is_backup,
            ..Backend::new(host, port, &line.at)
        })
    }
}

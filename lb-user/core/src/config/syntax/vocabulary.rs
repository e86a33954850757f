//! The keys of each table, and what to say about any other.

#[derive(PartialEq)]
pub(crate) struct Keys {
    place: &'static str,
    pub known: &'static [&'static str],
}

pub(crate) const TOP_LEVEL: Keys = Keys {
    place: "at the top level",
    known: &[
        "interface",
        "xdp",
        "claim",
        "announce",
        "include",
        "http",
        "hash_seed_file",
        "max_flows",
        "notify",
        "cluster",
        "sync",
        "service",
    ],
};

pub(crate) const INCLUDED_FILE: Keys = Keys { place: "in an included file", known: &["service"] };

pub(crate) const SHARED_FILE: Keys =
    Keys { place: "in a cluster's services", known: &["include", "service"] };

pub(crate) const CLUSTER: Keys = Keys {
    place: "in [cluster]",
    known: &[
        "name",
        "etcd",
        "node",
        "lease",
        "ca_file",
        "cert_file",
        "key_file",
        "user",
        "password_file",
    ],
};

pub(crate) const SYNC: Keys = Keys { place: "in [sync]", known: &["listen", "key_file", "peers"] };

pub(crate) const SERVICE: Keys = Keys {
    place: "in a service",
    known: &[
        "listen",
        "forward",
        "backends",
        "scheduler",
        "hash",
        "sticky",
        "min_up",
        "slow_start",
        "table_size",
        "check",
        "source",
        "quic_lb",
        "track",
        "idle_timeout",
        "drain_timeout",
        "down_grace",
        "sentinel",
        "when_down",
    ],
};

pub(crate) const ANNOUNCE: Keys = Keys { place: "in [announce]", known: &["table", "linger"] };

pub(crate) const SENTINEL: Keys = Keys {
    place: "in sentinel",
    known: &["nodes", "master", "role", "password_file", "sentinel_password_file"],
};

pub(crate) const BACKEND: Keys =
    Keys { place: "in a backend", known: &["address", "name", "weight", "backup", "id", "slots"] };

pub(crate) const KEY: Keys = Keys { place: "in hash", known: &["offset", "length", "until"] };

pub(crate) const IDLE_TIMEOUT: Keys = Keys { place: "in idle_timeout", known: &["tcp", "udp"] };

pub(crate) const QUIC_LB: Keys = Keys { place: "in quic_lb", known: &["id_length"] };

pub(crate) const CHECK: Keys = Keys {
    place: "in a check",
    known: &[
        "type",
        "port",
        "interval",
        "timeout",
        "rise",
        "fall",
        "path",
        "host",
        "status",
        "contains",
        "role",
        "min_replicas",
        "max_lag",
        "password_file",
        "load_header",
        "service",
        "tls",
        "server_name",
        "ca_file",
        "verify",
        "query",
        "rcode",
        "command",
    ],
};

impl Keys {
    pub fn has(&self, key: &str) -> bool {
        self.known.contains(&key)
    }

    /// Why a key that is not known here is refused, and the remedy.
    pub fn refusal(&self, key: &str) -> String {
        let place = self.place;
        // TOML puts a key in whichever table was opened last, which is easy to overlook.
        if TOP_LEVEL.known.contains(&key) && *self == INCLUDED_FILE {
            format!("cannot be {place}, which holds only services; move it to the main file")
        } else if TOP_LEVEL.known.contains(&key) && *self == SHARED_FILE {
            format!("cannot be {place}; move it to each member's own file")
        } else if TOP_LEVEL.known.contains(&key) && [CLUSTER, SYNC].contains(self) {
            format!("cannot be {place}; move it up, above the first table of the file")
        } else if TOP_LEVEL.known.contains(&key) {
            format!(
                "cannot be {place}; move it up, above the first [service] table of the main file"
            )
        } else if SERVICE.known.contains(&key) {
            format!("cannot be {place}; move it directly below its [service.NAME] line")
        } else if let Some(known) = nearest(key, self.known) {
            format!("is unknown {place}; did you mean {known:?}?")
        } else {
            format!("is unknown {place}; write {}", alternatives(self.known))
        }
    }
}

/// The word that `typed` is most likely a slip for.
pub(crate) fn nearest<'a>(typed: &str, words: &[&'a str]) -> Option<&'a str> {
    let typed = typed.trim().chars().take(64).collect::<String>().to_lowercase();
    let likeness = |word: &str| {
        let by_edits = strsim::normalized_damerau_levenshtein(&typed, word);
        let is_part = typed.len() >= 4 && (word.contains(&typed) || typed.starts_with(word));
        if is_part { by_edits.max(0.6) } else { by_edits }
    };
    let scored = words.iter().map(|&word| (likeness(word), word));
    scored.filter(|&(score, _)| score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1)
}

/// `"a", "b" or "c"`.
pub(crate) fn alternatives(words: &[&str]) -> String {
    let quoted: Vec<_> = words.iter().map(|word| format!("{word:?}")).collect();
    match quoted.as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_schema_for_editors_has_the_same_keys() {
        let schema = include_str!("../../../../../deploy/turnout.schema.json");
        let mut schema: serde_json::Value = serde_json::from_str(schema).unwrap();
        schema["definitions"]["top"] = schema.clone();
        for (name, keys) in [
            ("top", TOP_LEVEL),
            ("announce", ANNOUNCE),
            ("sync", SYNC),
            ("cluster", CLUSTER),
            ("service", SERVICE),
            ("sentinel", SENTINEL),
            ("backend", BACKEND),
            ("key", KEY),
            ("idle_timeout", IDLE_TIMEOUT),
            ("quic_lb", QUIC_LB),
            ("check", CHECK),
        ] {
            let listed = schema["definitions"][name]["properties"].as_object().unwrap();
            let listed: BTreeSet<_> = listed.keys().map(String::as_str).collect();
            assert_eq!(listed, keys.known.iter().copied().collect(), "{name}");
        }
    }
}

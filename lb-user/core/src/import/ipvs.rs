//! A virtual service of the kernel's IPVS, which both keepalived and ipvsadm describe.

use std::time::Duration;

use lb_common::tunnel::GUE_PORT;

use super::{
    draft::{Backend, Draft, Listen, duration},
    notes::Notes,
};
use crate::config::{Location, Scheduler};

/// For `persistence_timeout` and `-p` without a time.
pub const PERSISTENCE: Duration = Duration::from_secs(360);

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Nat,
    Route,
    Ipip,
    Gue,
    Gre,
}

impl Method {
    /// A tunnel's `type` or `--tun-type`.
    pub fn tunnel(name: &str) -> Option<Self> {
        [("ipip", Self::Ipip), ("gue", Self::Gue), ("gre", Self::Gre)]
            .into_iter()
            .find_map(|(known, method)| (known == name).then_some(method))
    }

    fn forward(self) -> &'static str {
        match self {
            Self::Nat => "dnat",
            Self::Route => "l2",
            Self::Ipip => "ipip",
            Self::Gue => "gue",
            Self::Gre => "gre",
        }
    }
}

pub fn note_tunnel_port(port: &str, at: &Location, notes: &mut Notes) {
    if port != GUE_PORT.to_string() {
        notes.add(at, format!("gue goes to port {GUE_PORT}, and not to {port}"));
    }
}

pub struct Virtual {
    pub draft: Draft,
    pub scheduler: (String, Location),
    /// `sh` and `mh` hash the client's port too.
    pub hashes_port: bool,
    pub persistence: Option<Duration>,
    pub is_one_packet: bool,
    pub servers: Vec<(Backend, Method)>,
}

impl Virtual {
    pub fn new(listens: Vec<Listen>, at: &Location) -> Self {
        let name = listens.first().map_or(String::new(), |listen| {
            let text = format!("{}-{}-{}", listen.protocol.name(), listen.host, listen.ports);
            text.replace("::", "-").replace(['.', ':'], "-").replace('*', "all")
        });
        Self {
            draft: Draft { listens, ..Draft::new(&name, at, "l2") },
            scheduler: ("wlc".into(), at.clone()),
            hashes_port: false,
            persistence: None,
            is_one_packet: false,
            servers: Vec::new(),
        }
    }

    /// Whether it is one that Turnout has, or has no need of.
    pub fn flag(&mut self, name: &str) -> bool {
        self.hashes_port |= matches!(name, "sh-port" | "mh-port" | "flag-2");
        matches!(name, "sh-port" | "mh-port" | "flag-2" | "sh-fallback" | "mh-fallback" | "flag-1")
    }

    pub fn finish(mut self, notes: &mut Notes) -> Draft {
        let method = self.servers.first().map_or(Method::Route, |(_, method)| *method);
        self.draft.forward = method.forward();
        for (mut backend, own) in std::mem::take(&mut self.servers) {
            if own != method {
                let message =
                    format!("left out: a service forwards in one way, here {}", method.forward());
                notes.add(&backend.at, message);
                continue;
            }
            // Only NAT heeds it.
            backend.port.take_if(|port| method != Method::Nat || port == "0");
            self.draft.backends.push(backend);
        }
        self.schedule(notes);
        let (mut draft, at) = (self.draft, self.scheduler.1);
        if let Some(time) = self.persistence {
            draft.set("sticky", duration(time), &at);
        }
        if self.is_one_packet {
            draft.set("idle_timeout", "{ udp = \"0s\" }".into(), &at);
        }
        draft
    }

    fn schedule(&mut self, notes: &mut Notes) {
        let ((name, at), backends) = (&self.scheduler, &mut self.draft.backends);
        let (scheduler, is_same) = match name.as_str() {
            "rr" | "wrr" => (Scheduler::RoundRobin, true),
            "lc" | "wlc" => (Scheduler::LeastConn, true),
            "sh" | "mh" => (Scheduler::Maglev, true),
            "twos" => (Scheduler::TwoChoices, true),
            "sed" | "nq" => (Scheduler::LeastConn, false),
            "fo" => (Scheduler::Failover, false),
            _ => (Scheduler::Maglev, false),
        };
        if !is_same {
            notes.add(at, format!("`{name}` has no equivalent, so {} stands in", scheduler.name()));
        }
        if name == "fo" {
            backends.sort_by_key(|backend| std::cmp::Reverse(backend.weight));
        }
        // These tell only a weight of zero from the others.
        if matches!(name.as_str(), "rr" | "lc" | "fo") {
            backends.iter_mut().for_each(|backend| backend.weight = backend.weight.min(1));
        }
        let by_client = matches!(name.as_str(), "sh" | "mh") && !self.hashes_port;
        self.draft.schedule(scheduler, by_client, at);
    }
}

//! What the tests of connections share: one service, its backends, and clients that notice
//! when they are moved.
//!
//! `client ---- router --+-- balancer`, with `web-1`, `web-2`... on the balancer's link.

mod background;
mod config;
mod conversation;
mod crowd;
mod echo;
mod flood;
pub mod pinned;

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::Value;
use xtask::lab::{Family, Lab, Node, SERVICE, Turnout, wait_until};

pub use self::{
    background::Background,
    config::{Config, name, outwait_short_idle_timeout},
    conversation::{Conversation, Moved, PATIENCE, Transport},
    crowd::{Break, Crowd},
    echo::Servers,
    flood::Flood,
};
use crate::support::json::{items, number};

pub const SERVICE_NAME: &str = "echo";
pub const PORT: u16 = 7000;
pub const HEALTH_PORT: u16 = 7001;

/// Backends go by their number: 1 is `web-1`.
pub struct Rig {
    pub turnout: Turnout,
    pub config: Config,
    servers: echo::Servers,
    pub lab: Lab,
}

impl Rig {
    /// Every backend of `config` serves, whether or not it is in the file yet.
    pub fn start(config: Config) -> Result<Self> {
        let (lab, servers) = serving_lab(config.backends())?;
        let turnout = Turnout::started(&lab.balancer, &config.to_string())?;
        Ok(Self { turnout, config, servers, lab })
    }

    /// Changes the file, without telling the controller.
    pub fn edit(&mut self, change: impl FnOnce(Config) -> Config) -> Result<()> {
        self.config = change(self.config.clone());
        self.turnout.write(&self.config.to_string())
    }

    pub fn reload(&mut self, change: impl FnOnce(Config) -> Config) -> Result<()> {
        self.edit(change)?;
        self.turnout.run("reload").map(drop)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.turnout.kill();
        self.turnout.start()
    }

    /// Makes a backend pass or fail its check. It goes on serving either way.
    pub fn set_health(&mut self, backend: u8, healthy: bool) -> Result<()> {
        self.servers.set_health(backend, healthy)
    }

    /// The same, and returns once the controller has noticed.
    pub fn turn(&mut self, backend: u8, healthy: bool) -> Result<()> {
        self.set_health(backend, healthy)?;
        wait_until(
            "the check notices",
            || Ok(self.backend(backend)?["reason"].is_null() == healthy),
        )
    }

    pub fn open(&self, transport: Transport, count: usize) -> Result<Vec<Conversation>> {
        open(&self.lab.client, transport, count)
    }

    /// The backends that new connections reach, in order.
    pub fn reached(&self) -> Result<Vec<u8>> {
        let mut backends: Vec<_> =
            self.open(Transport::Tcp, 100)?.iter().map(Conversation::backend).collect();
        backends.sort_unstable();
        backends.dedup();
        Ok(backends)
    }

    pub fn service(&self) -> Result<Value> {
        self.turnout.service(SERVICE_NAME)
    }

    /// One of the service's numbers in the status.
    pub fn count(&self, field: &str) -> Result<u64> {
        number(&self.service()?[field])
    }

    pub fn backend(&self, backend: u8) -> Result<Value> {
        self.turnout.backend(SERVICE_NAME, &name(backend))
    }

    pub fn wait_for_state(&self, backend: u8, state: &str) -> Result<()> {
        self.turnout.wait_for_state(SERVICE_NAME, &name(backend), state)
    }

    /// To the control socket.
    pub fn connect(&self) -> Result<UnixStream> {
        self.lab.balancer.enter(|| Ok(UnixStream::connect("/run/turnout/default/control")?))
    }

    pub fn json(&self, command: &str) -> Result<Value> {
        self.turnout.json(command)
    }

    /// The tracked flows' clients and backends, in order.
    pub fn flows(&self, filters: &str) -> Result<Vec<(String, String)>> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let list = self.json(&format!("flows {filters}"))?;
        let flows = items(&list["flows"]).map(|f| (text(&f["client"]), text(&f["backend"])));
        let mut flows: Vec<_> = flows.collect();
        flows.sort();
        Ok(flows)
    }

    pub fn wait_until_nothing_moves(&self) -> Result<()> {
        wait_until("no slot is moving", || Ok(self.count("moving_slots")? == 0))
    }

    pub fn wait_until_settled(&self) -> Result<()> {
        let mut status = Value::Null;
        wait_until("every slot settles and the flow table empties", || {
            status = self.turnout.status()?;
            Ok(is_settled(&status))
        })
        .with_context(|| format!("{status:#}"))
    }
}

pub fn is_settled(status: &Value) -> bool {
    let busy = |service: &Value| {
        ["moving_slots", "held_slots", "tracked_flows"].iter().any(|f| service[f] != 0)
    };
    !items(&status["services"]).any(busy) && status["flow_table"]["entries"] == 0
}

pub fn serving_lab(backends: u8) -> Result<(Lab, Servers)> {
    let (_, most_descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_descriptors, most_descriptors)?;
    let lab = Lab::new(backends)?;
    lab.backends.iter().try_for_each(|backend| backend.hold(SERVICE))?;
    let servers = Servers::start(&lab.backends)?;
    Ok((lab, servers))
}

/// Opens conversations of both families in turn.
pub fn open(client: &Node, transport: Transport, count: usize) -> Result<Vec<Conversation>> {
    let families = Family::BOTH.into_iter().cycle().take(count);
    client.enter(|| families.map(|f| Conversation::open(transport, f, 0)).collect())
}

/// Each conversation speaks once, and must be answered by the backend that it began with.
pub fn all_talk<'a>(conversations: impl IntoIterator<Item = &'a Conversation>) -> Result<()> {
    let mut conversations = conversations.into_iter().peekable();
    ensure!(conversations.peek().is_some(), "there is no conversation");
    conversations.try_for_each(Conversation::talk)
}

/// Those on `backend`, and the others. There must be some of each.
pub fn split(all: Vec<Conversation>, backend: u8) -> (Vec<Conversation>, Vec<Conversation>) {
    let (on, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|c| c.backend() == backend);
    assert!(!on.is_empty() && !others.is_empty(), "{} has none or all", name(backend));
    (on, others)
}

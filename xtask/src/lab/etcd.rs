//! A real etcd, with one server on each of some nodes.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Node, Process, Signal, wait_until};

const PEER_PORT: u16 = 2380;

/// Dropping it kills the servers.
pub struct Etcd {
    nodes: Vec<Node>,
    servers: Vec<Option<Process>>,
    security: Security,
}

/// For servers that speak TLS to clients. The default is none.
#[derive(Clone, Default)]
pub struct Security {
    pub server_options: String,
    /// For `etcdctl`.
    pub client_options: String,
}

impl Etcd {
    pub const PORT: u16 = 2379;

    /// Returns once it has a leader.
    pub fn start(nodes: &[Node]) -> Result<Self> {
        Self::start_with(nodes, Security::default())
    }

    pub fn start_with(nodes: &[Node], security: Security) -> Result<Self> {
        let servers = nodes.iter().map(|_| None).collect();
        let mut etcd = Self { nodes: nodes.into(), servers, security };
        (0..nodes.len()).try_for_each(|index| etcd.restart(index))?;
        etcd.wait_for_quorum()?;
        Ok(etcd)
    }

    /// Starts one server, with the data that it had.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        self.kill(index);
        let peer = |node: &Node| format!("http://{}:{PEER_PORT}", node.address.v4);
        let all = self.nodes.iter().zip(0..).map(|(node, nth)| format!("e{nth}={}", peer(node)));
        let node = &self.nodes[index];
        let (all, peer, client) = (all.collect::<Vec<_>>().join(","), peer(node), self.url(node));
        self.servers[index] = Some(node.spawn(&format!(
            "etcd --name e{index} --data-dir /run/etcd --initial-cluster {all} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
             --listen-client-urls {client} --advertise-client-urls {client} \
             --pre-vote --logger zap --log-level error {}",
            self.security.server_options
        ))?);
        Ok(())
    }

    pub fn kill(&mut self, index: usize) {
        self.servers[index] = None;
    }

    pub fn signal(&mut self, index: usize, signal: Signal) -> Result<()> {
        self.servers[index].as_mut().context("that server does not run")?.signal(signal)
    }

    pub fn wait_for_quorum(&self) -> Result<()> {
        wait_until("etcd answers", || Ok(self.control("--command-timeout 1s get none").is_ok()))
    }

    fn url(&self, node: &Node) -> String {
        let scheme = if self.security.server_options.is_empty() { "http" } else { "https" };
        format!("{scheme}://{}:{}", node.address.v4, Self::PORT)
    }

    pub fn endpoints(&self) -> Vec<String> {
        self.nodes.iter().map(|node| self.url(node)).collect()
    }

    /// The start of a `[cluster]` table, for the cluster `lab`.
    pub fn table(&self) -> String {
        format!("[cluster]\nname = 'lab'\netcd = {:?}\n", self.endpoints())
    }

    /// The command line of `etcdctl` for the first server that runs, and that server's node.
    pub fn client(&self) -> Result<(&Node, String)> {
        let running = self.servers.iter().position(Option::is_some);
        let node = &self.nodes[running.context("no server of etcd runs")?];
        let (url, options) = (self.url(node), &self.security.client_options);
        Ok((node, format!("etcdctl --endpoints {url} {options}")))
    }

    /// Runs `etcdctl`, and returns what it printed.
    pub fn control(&self, args: &str) -> Result<String> {
        let (node, etcdctl) = self.client()?;
        node.run(&format!("{etcdctl} {args}"))
    }

    /// Each write raises it.
    pub fn revision(&self) -> Result<u64> {
        let answer: Value = serde_json::from_str(&self.control("get none --write-out json")?)?;
        answer["header"]["revision"].as_u64().context("etcd gave no revision")
    }
}

//! Balancers that form a cluster through a real etcd.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Etcd, INTERFACE, Lab, Node, Output, Turnout, wait_until};

const SERVICES: &str = "/run/lab/services.toml";

/// A [`Lab`] with, on the balancer's link, the members `lb-1` (its balancer, 10.0.0.2), `lb-2`
/// (10.0.0.3) and so on, and three servers of etcd from 10.0.0.31.
pub struct Members {
    pub members: Vec<Turnout>,
    pub etcd: Etcd,
    pub nodes: Vec<Node>,
    pub etcd_nodes: Vec<Node>,
    pub lab: Lab,
}

impl Members {
    /// They start in order, so `lb-1` leads. `keys` go in each one's `[cluster]`.
    pub fn start(lab: Lab, count: u8, keys: &str) -> Result<Self> {
        let mut all = Self::prepare(lab, count)?;
        for (node, nth) in all.nodes.iter().zip(1..) {
            let file = all.file(&format!("node = 'lb-{nth}'\n{keys}"));
            all.members.push(Turnout::started(node, &file)?);
            all.wait_for("there is a leader", |status| status["leader"].is_string())?;
        }
        Ok(all)
    }

    /// The nodes and etcd, without `members`.
    pub fn prepare(lab: Lab, count: u8) -> Result<Self> {
        let etcd_nodes = (1..=3).map(|nth| lab.add_near(&format!("etcd-{nth}"), 30 + nth));
        let etcd_nodes = etcd_nodes.collect::<Result<Vec<_>>>()?;
        let etcd = Etcd::start(&etcd_nodes)?;
        let others = (2..=count).map(|nth| lab.add_near(&format!("lb-{nth}"), 1 + nth));
        let nodes =
            [Ok(lab.balancer.clone())].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        Ok(Self { members: Vec::new(), etcd, nodes, etcd_nodes, lab })
    }

    /// A member's own file.
    pub fn file(&self, keys: &str) -> String {
        format!("interface = '{INTERFACE}'\nmax_flows = 4096\n{}{keys}\n", self.etcd.table())
    }

    /// A command line for `turnout cluster` on `node`, which need not be a member.
    pub fn command(&self, node: &Node, args: &str) -> Result<String> {
        node.write("/run/lab/cluster.toml", self.etcd.table())?;
        Ok(format!("turnout cluster --config /run/lab/cluster.toml {args}"))
    }

    pub fn try_apply(&self, services: &str, options: &str) -> Result<Output> {
        let client = &self.lab.client;
        client.write(SERVICES, services)?;
        client.try_run(&self.command(client, &format!("apply {SERVICES} {options}"))?)
    }

    /// Returns once every live member has them in force.
    pub fn apply(&self, services: &str) -> Result<()> {
        let output = self.try_apply(services, "")?;
        anyhow::ensure!(output.code == Some(0), "`cluster apply` failed: {}", output.stderr);
        Ok(())
    }

    /// Until `cluster status --json` passes `test`, and returns it.
    pub fn wait_for(&self, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let (client, mut status) = (&self.lab.client, Value::Null);
        let line = self.command(client, "status --json")?;
        wait_until(what, || {
            status = serde_json::from_str(&client.try_run(&line)?.stdout).unwrap_or_default();
            Ok(!status.is_null() && test(&status))
        })
        .with_context(|| status.to_string())?;
        Ok(status)
    }
}

//! Members that agree through a real etcd. Each test runs several scenarios on one rig.

mod apply;
mod findings;
mod outages;
mod primaries;
mod security;
mod verdicts;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{Held, Lab, Members, Node, Process, SERVICE, Turnout, wait_until};

use crate::support::json::items;

/// No pause of a busy machine outlasts it.
const LONG_LEASE: &str = "lease = '60s'";
const SHORT_LEASE: &str = "lease = '3s'";
const BACKENDS: [&str; 3] = ["10.0.0.11", "10.0.0.12", "10.0.0.13"];

fn start(lease: &str) -> Result<(Members, Vec<Process>)> {
    let lab = Lab::new(3)?;
    let servers = lab.backends.iter().map(Node::start_nginx).collect::<Result<_>>()?;
    Ok((Members::start(lab, 3, lease)?, servers))
}

/// The service `web`. A check fails at once when it is refused, and never for slowness.
fn web(backends: impl std::fmt::Debug, keys: &str) -> String {
    format!(
        "[service.web]\nlisten = '{}:80'\nforward = 'full-nat'\nbackends = {backends:?}\n\
         check = {{ type = 'tcp', interval = '100ms', timeout = '2s', rise = 1, fall = 2 }}\n{keys}\n",
        SERVICE.v4
    )
}

/// Has `node` treat the packets from `members`, and from no others, with `verdict`.
pub fn filter(node: &Node, members: &[&Node], verdict: &str) -> Result<()> {
    let rule = |member: &&Node| format!("ip saddr {} {verdict};", member.address.v4);
    let chain = "chain in { type filter hook input priority 0;";
    let rules: String = members.iter().map(rule).collect();
    node.run(&format!(
        "nft 'table ip cut; delete table ip cut; table ip cut {{ {chain} {rules} }}; }}'"
    ))
    .map(drop)
}

fn refuse(backend: &Node, members: &[&Node]) -> Result<()> {
    filter(backend, members, "meta l4proto tcp reject with tcp reset")
}

/// Until `members` have one table for `web`, with slots for exactly `backends`.
fn wait_for_table(members: &[Turnout], backends: &[&str]) -> Result<()> {
    let mut services = Vec::new();
    wait_until(&format!("all send to {backends:?}"), || {
        let all = members.iter().map(|member| Ok(member.status()?["services"][0].clone()));
        services = all.collect::<Result<_>>()?;
        let used = items(&services[0]["backends"]).filter(|backend| backend["slots"] != 0);
        let is_same = |it: &Value| it["table_digest"] == services[0]["table_digest"];
        Ok(used.map(|it| &it["name"]).eq(backends) && services.iter().all(is_same))
    })
    .with_context(|| format!("{services:?}"))
}

fn wait_for_status(member: &Turnout, what: &str, test: impl Fn(&Value) -> bool) -> Result<()> {
    wait_until(what, || Ok(test(&member.status()?)))
}

fn names(status: &Value) -> Vec<&str> {
    items(&status["members"]).filter_map(|member| member["node"].as_str()).collect()
}

/// Its place among the members.
fn leader(status: &Value) -> Result<usize> {
    names(status).iter().position(|name| status["leader"] == *name).context("no member leads")
}

//! `[sync]`: two balancers on one link, and connections that pass from one to the other.

mod hand_over;
mod keepalived;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{Node, Turnout, wait_until};

use crate::{connections::rig::Config, support::json::items};

const KEY_FILE: &str = "/run/lab/sync.key";
const KEY: &str = "tK0m1yW3xq8ZVv5n2dHc7LrE9uBs4aJf\n";
/// The same for both.
const TABLE: &str =
    "{ listen = '0.0.0.0:7400', key_file = 'sync.key', peers = ['10.0.0.2', '10.0.0.3'] }";

fn synced(config: Config) -> Config {
    config.top_level("sync", TABLE)
}

fn start(node: &Node, key: &str, config: &Config) -> Result<Turnout> {
    node.write(KEY_FILE, key)?;
    Turnout::started(node, &config.to_string())
}

/// Waits until its `sync` status passes `test`.
fn wait_for(turnout: &Turnout, what: &str, test: impl Fn(&Value) -> bool) -> Result<()> {
    let mut sync = Value::Null;
    wait_until(what, || {
        sync = turnout.status()?["sync"].take();
        Ok(test(&sync))
    })
    .with_context(|| format!("{sync:#}"))
}

fn states(sync: &Value) -> Vec<&str> {
    items(&sync["peers"]).filter_map(|peer| peer["state"].as_str()).collect()
}

fn wait_until_synced(turnout: &Turnout) -> Result<()> {
    wait_for(turnout, "it has its peer's flows", |sync| {
        sync["ready"] == true && states(sync) == ["synced"]
    })
}

/// Waits until `to` has every entry that `from` has.
fn wait_for_flows(from: &Turnout, to: &Turnout) -> Result<()> {
    let flows = |turnout: &Turnout| -> Result<Vec<_>> {
        let list = turnout.json("flows --limit 10000")?;
        let identity =
            |flow: &Value| ["protocol", "client", "backend", "state"].map(|key| flow[key].clone());
        Ok(items(&list["flows"]).map(identity).collect())
    };
    wait_until("the peer has every entry", || {
        let (sent, received) = (flows(from)?, flows(to)?);
        Ok(!sent.is_empty() && sent.iter().all(|flow| received.contains(flow)))
    })
}

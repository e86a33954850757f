//! Which lab tests the guest runs, and how.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::{cargo, host, lab};

/// Every program and each way of forwarding, in tests that a slow machine does not upset. Each
/// costs CI ten seconds or more.
const DEFAULT_FILTERS: &[&str] = &[
    super::OWN_TESTS,
    "verifier::",
    "backend::mss::the_offer",
    "backend::tunnels::",
    "nat::paths::two_interfaces::full_6_to_4",
    // A reload, with live connections on the slots that it moves.
    "connections::rules::a_reused_source_port_is_a_new_connection",
];

/// These run only when a filter names them.
const LONG_TESTS: [&str; 3] = [
    "vm::long::",
    "vm::bond::a_mode_without_native_xdp",
    "vm::vlan::a_vlan_is_followed_to_another_lower_device",
];

pub struct Selection {
    harness: PathBuf,
    names: BTreeSet<String>,
}

impl Selection {
    /// Builds the lab tests. Each filter must match, or a renamed test would drop out unseen.
    pub fn build(filters: &[String]) -> Result<Self> {
        let defaults = Vec::from_iter(DEFAULT_FILTERS.iter().map(ToString::to_string));
        let is_default = filters.is_empty();
        let filters = if is_default { &defaults } else { filters };
        let harness = build_harness()?;
        let listing = host::read(Command::new(&harness).arg("--list"))?;
        let all = Vec::from_iter(listing.lines().filter_map(|line| line.strip_suffix(": test")));

        let mut names = BTreeSet::new();
        for filter in filters {
            let mut matching = all.iter().filter(|name| name.contains(filter)).peekable();
            ensure!(matching.peek().is_some(), "no lab test has {filter:?} in its name");
            names.extend(matching.map(|name| name.to_string()));
        }
        names.retain(|name| !(is_default && LONG_TESTS.iter().any(|it| name.starts_with(it))));
        Ok(Self { harness, names })
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// Runs them against the `turnout` at `binary`.
    pub fn command(&self, binary: &Path) -> Command {
        let mut command = Command::new("env");
        command.arg(format!("{}={}", lab::BINARY_VARIABLE, binary.display()));
        command.arg(format!("{}=1", lab::TRACE_VARIABLE));
        command.arg(&self.harness).args(["--color", "never", "--exact"]).args(&self.names);
        command
    }
}

fn build_harness() -> Result<PathBuf> {
    // The options of `cargo xtask test`, so that the two share one build.
    let mut build = cargo::command(&["test", "--workspace", "--test", "lab", "--no-run"]);
    build.arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit());
    let messages = host::read(&mut build)?;
    let harness = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "lab")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from));
    harness.context("cargo built no lab tests")
}

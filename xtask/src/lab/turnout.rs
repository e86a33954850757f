//! The real `turnout` binary, driven as an operator would.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Addresses, Family, INTERFACE, Node, Output, Process, Signal, Subnet, wait_until};

/// One instance on one node. Dropping it kills the controller, which leaves forwarding on.
pub struct Turnout {
    node: Node,
    instance: String,
    controller: Option<Process>,
}

impl Turnout {
    /// The default instance, not yet configured or running.
    pub fn new(node: &Node) -> Self {
        Self::instance(node, "default")
    }

    pub fn instance(node: &Node, name: &str) -> Self {
        Self { node: node.clone(), instance: name.into(), controller: None }
    }

    /// The default instance, with `config` in force.
    pub fn started(node: &Node, config: &str) -> Result<Self> {
        let mut turnout = Self::new(node);
        turnout.write(config)?;
        turnout.start()?;
        Ok(turnout)
    }

    /// The configuration's path on the node.
    pub fn file(&self) -> String {
        format!("/run/lab/{}.toml", self.instance)
    }

    pub fn write(&self, config: &str) -> Result<()> {
        self.node.write(self.file(), config)
    }

    /// Writes `config` and returns once it is in force.
    pub fn reload(&self, config: &str) -> Result<()> {
        self.write(config)?;
        self.run("reload").map(drop)
    }

    /// Starts the controller and returns once its file is in force.
    pub fn start(&mut self) -> Result<()> {
        self.start_with("")
    }

    /// The same, with further options for `run`.
    pub fn start_with(&mut self, options: &str) -> Result<()> {
        ensure!(self.controller.is_none(), "the controller has been started already");
        let mut controller = self.spawn(&format!("run {} {options}", self.file()))?;
        wait_until("`turnout status` succeeds", || {
            ensure!(controller.is_running()?, "`turnout run` ended: {}", controller.log());
            Ok(self.try_run("status")?.code == Some(0))
        })?;
        self.controller = Some(controller);
        Ok(())
    }

    /// Runs a subcommand that must succeed, and returns what it printed.
    pub fn run(&self, args: &str) -> Result<String> {
        self.node.run(&self.line(args))
    }

    pub fn try_run(&self, args: &str) -> Result<Output> {
        self.node.try_run(&self.line(args))
    }

    pub fn spawn(&self, args: &str) -> Result<Process> {
        self.node.spawn(&self.line(args))
    }

    fn line(&self, args: &str) -> String {
        format!("turnout --instance {} {args}", self.instance)
    }

    /// What a subcommand prints with `--json`.
    pub fn json(&self, args: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("{args} --json"))?)?)
    }

    pub fn status(&self) -> Result<Value> {
        self.json("status")
    }

    /// One service's part of the status.
    pub fn service(&self, name: &str) -> Result<Value> {
        named(&self.status()?["services"], name)
    }

    /// One backend's part of the status.
    pub fn backend(&self, service: &str, name: &str) -> Result<Value> {
        named(&self.service(service)?["backends"], name)
    }

    pub fn wait_for_state(&self, service: &str, backend: &str, state: &str) -> Result<()> {
        let what = format!("{backend} of {service} is {state}");
        wait_until(&what, || Ok(self.backend(service, backend)?["state"] == state))
    }

    /// What the running controller has logged.
    pub fn log(&self) -> String {
        self.controller.as_ref().map(Process::log).unwrap_or_default()
    }

    /// The running controller's process id.
    pub fn id(&self) -> Option<u32> {
        self.controller.as_ref().map(Process::id)
    }

    /// The running controller's own memory, without its binary and its maps.
    pub fn memory_kib(&self) -> Result<u64> {
        let id = self.id().context("no controller runs")?;
        let status = fs::read_to_string(format!("/proc/{id}/status"))?;
        let memory = status.lines().find_map(|it| it.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        Ok(memory.context("no RssAnon")?.trim().parse()?)
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        self.controller.as_mut().context("no controller runs")?.signal(signal)
    }

    /// Waits for the controller to end, as after a signal or `detach`.
    pub fn finish(&mut self) -> Result<Output> {
        self.controller.take().context("no controller runs")?.finish()
    }

    /// Ends the controller with SIGKILL.
    pub fn kill(&mut self) {
        self.controller = None;
    }

    /// The same, and it loses its pins and its files in `/run`, as in a reboot.
    pub fn cut_power(&mut self) -> Result<()> {
        self.kill();
        self.node.run("rm -r /sys/fs/bpf/turnout /run/turnout")?;
        wait_until("its program has gone", || Ok(!self.node.run("ip link")?.contains("xdp")))
    }
}

fn named(list: &Value, name: &str) -> Result<Value> {
    let found = list.as_array().into_iter().flatten().find(|item| item["name"] == name);
    found.cloned().with_context(|| format!("the status has no {name} in {list:#}"))
}

impl Node {
    /// Runs `turnout backend` for both of a service's addresses, unwrapping tunnels from the
    /// balancer's link. That suits `l2` and `ipip` alike.
    pub fn hold(&self, service: Addresses) -> Result<()> {
        let [from_v4, from_v6] = Family::BOTH.map(|family| Subnet::NEAR.prefix(family));
        let Addresses { v4, v6 } = service;
        self.run(&format!(
            "turnout backend --interface {INTERFACE} --address {v4} {v6} --from {from_v4} {from_v6}"
        ))
        .map(drop)
    }
}

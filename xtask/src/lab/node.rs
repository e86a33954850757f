//! One machine in a lab.

use std::{
    ffi::OsString,
    fs,
    os::unix::process::CommandExt,
    panic,
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, ensure};
use nix::{
    errno::Errno,
    sys::{prctl, signal::Signal},
    unistd::Pid,
};

use super::{
    Addresses, Output, Process, is_tracing,
    namespaces::{BIN_DIR, Namespaces},
};
use crate::host;

/// New namespaces inherit some of these from the host. Without duplicate address detection,
/// IPv6 addresses work at once.
const BASELINE: [(&str, u8); 7] = [
    ("ipv4/conf/*/arp_announce", 0),
    ("ipv4/conf/*/arp_ignore", 0),
    ("ipv4/conf/*/forwarding", 0),
    ("ipv4/conf/*/rp_filter", 0),
    ("ipv4/conf/*/send_redirects", 0),
    ("ipv6/conf/*/accept_dad", 0),
    ("ipv6/conf/*/disable_ipv6", 0),
];

/// Has its own network, `/run`, `/var/lib` and `/sys`, and `turnout` on its `PATH`.
/// Clones are the same node.
#[derive(Clone)]
pub struct Node {
    pub name: String,
    /// On its first interface.
    pub address: Addresses,
    pub(super) namespaces: Arc<Namespaces>,
}

impl Node {
    /// A node with only a loopback device.
    pub fn new(name: &str, address: Addresses) -> Result<Self> {
        let node = Self { name: name.into(), address, namespaces: Arc::new(Namespaces::new()?) };
        for (setting, value) in BASELINE {
            for devices in ["all", "default"] {
                node.set_sysctl(&setting.replace('*', devices), value)?;
            }
        }
        node.run("ip link set lo up")?;
        Ok(node)
    }

    /// Runs `work` on a thread inside the node. Sockets that it returns stay the node's.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let inside = || {
            self.namespaces.join().with_context(|| format!("cannot enter {}", self.name))?;
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    /// Runs a command that must succeed, and returns what it printed.
    pub fn run(&self, line: &str) -> Result<String> {
        let Output { code, stdout, stderr } = self.try_run(line)?;
        ensure!(code == Some(0), "`{line}` on {} ended with {code:?}: {stderr}", self.name);
        Ok(stdout)
    }

    /// Runs a command that may fail.
    pub fn try_run(&self, line: &str) -> Result<Output> {
        self.spawn(line)?.finish()
    }

    /// Starts a command. Quotes in `line` work as in a shell, but nothing is expanded.
    pub fn spawn(&self, line: &str) -> Result<Process> {
        let label = format!("{}$ {line}", self.name);
        if is_tracing() {
            eprintln!("{label}");
        }
        let words = shlex::split(line).with_context(|| format!("unbalanced quotes in {line}"))?;
        let (program, args) = words.split_first().context("the command is empty")?;
        let mut command = self.command(program);
        command.args(args);
        Process::start(label, command)
    }

    #[allow(unsafe_code, reason = "a child can only change namespaces between fork and exec")]
    fn command(&self, program: &str) -> Command {
        let mut path = OsString::from(format!("{BIN_DIR}:"));
        path.push(host::search_path());
        let mut command = Command::new(program);
        // The host's proxies, locale and TURNOUT_INSTANCE must not reach into the lab.
        command.env_clear().env("PATH", path).stdin(Stdio::null());

        let (namespaces, parent) = (self.namespaces.clone(), Pid::this());
        let move_in = move || {
            namespaces.join()?;
            prctl::set_pdeathsig(Signal::SIGKILL)?;
            // The parent may have died before that took effect.
            if Pid::parent() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
        };
        // SAFETY: the closure only makes system calls. It neither allocates nor locks.
        unsafe { command.pre_exec(move_in) };
        command
    }

    /// Writes a file and its folders. Only paths that no other machine sees are accepted.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        let (path, contents) = (path.as_ref(), contents.as_ref());
        let is_private = path.starts_with("/run") || path.starts_with("/var/lib");
        ensure!(is_private, "{} is shared with the host: use /run", path.display());
        self.enter(|| {
            fs::create_dir_all(path.with_file_name(""))?;
            Ok(fs::write(path, contents)?)
        })
        .with_context(|| format!("cannot write {} on {}", path.display(), self.name))
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = path.as_ref();
        self.enter(|| Ok(fs::read(path)?))
            .with_context(|| format!("cannot read {} on {}", path.display(), self.name))
    }

    /// `name` is a path below `/proc/sys/net`.
    pub fn set_sysctl(&self, name: &str, value: impl ToString) -> Result<()> {
        let value = value.to_string();
        self.enter(|| Ok(fs::write(format!("/proc/sys/net/{name}"), value)?))
            .with_context(|| format!("cannot set {name} on {}", self.name))
    }

    pub fn sysctl(&self, name: &str) -> Result<u8> {
        Ok(String::from_utf8(self.read(format!("/proc/sys/net/{name}"))?)?.trim().parse()?)
    }

    /// Joins two nodes with a veth pair, up and without addresses.
    pub fn connect(&self, device: &str, peer: &Node, peer_device: &str) -> Result<()> {
        let there = peer.namespaces.network_path();
        self.run(&format!("ip link add {device} type veth peer {peer_device} netns {there}"))?;
        for (node, device) in [(self, device), (peer, peer_device)] {
            // A veth takes frames from its peer's XDP only with GRO on. With TX offload, frames
            // would carry unfinished checksums and exceed the MTU, as none on a wire do.
            node.run(&format!("ethtool --offload {device} gro on tx off"))?;
            node.run(&format!("ip link set {device} up"))?;
        }
        Ok(())
    }

    pub fn mac(&self, device: &str) -> Result<[u8; 6]> {
        let text = String::from_utf8(self.read(format!("/sys/class/net/{device}/address"))?)?;
        let [_, _, mac @ ..] =
            u64::from_str_radix(&text.trim().replace(':', ""), 16)?.to_be_bytes();
        Ok(mac)
    }
}

//! What several topics share.

pub mod counters;
pub mod cpus;
pub mod crossings;
pub mod farm;
pub mod foreign_xdp;
pub mod json;
pub mod modes;
pub mod shapes;
pub mod wrapping;

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use xtask::lab::{Node, Output, Turnout, WEB_ROOT};

use shapes::noise;

/// All that Turnout might change on a node, apart from empty folders.
pub fn footprint(node: &Node) -> Result<String> {
    let commands = [
        "ip -oneline address",
        "ip -oneline link",
        "ip route show table all",
        "tc qdisc show",
        "tc filter show dev lan0 ingress",
        "tc filter show dev lan0 egress",
        "grep -r '' /proc/sys/net/ipv4/conf",
        "find /run /var/lib -xdev -path /run/lab -prune -o ! -type d -print",
        "find /sys/fs/bpf -path '*/turnout/*'",
    ];
    commands.iter().map(|command| node.run(command)).collect()
}

/// What ICMP errors have taught a node about its path to `peer`.
pub fn learned_mtu(node: &Node, peer: IpAddr) -> Result<Option<isize>> {
    let route = node.run(&format!("ip route get {peer}"))?;
    let mtu = route.split_whitespace().skip_while(|word| *word != "mtu").nth(1);
    Ok(mtu.map(str::parse).transpose()?)
}

/// What a node has learned in one mode must not help it in the next.
pub fn forget_path_mtus(node: &Node) -> Result<()> {
    node.run("ip -4 route flush cache")?;
    node.run("ip -6 route flush cache").map(drop)
}

/// A file's way between a client and the nginx on `server`, through the address `web`.
pub struct Transfer<'a> {
    pub client: &'a Node,
    pub server: &'a Node,
    pub web: SocketAddr,
    pub bytes: usize,
}

impl Transfer<'_> {
    pub fn up(&self) -> Result<()> {
        let (sent, web) = (noise(self.bytes), self.web);
        self.client.write("/run/lab/up", &sent)?;
        self.client.curl(&format!("--max-time 90 -T /run/lab/up http://{web}/files/up"))?;
        assert!(self.server.read(format!("{WEB_ROOT}/files/up"))? == sent);
        Ok(())
    }

    pub fn down(&self) -> Result<()> {
        let (sent, web) = (noise(self.bytes), self.web);
        self.server.write(format!("{WEB_ROOT}/files/down"), &sent)?;
        self.client.curl(&format!("--max-time 90 -o /run/lab/down http://{web}/files/down"))?;
        assert!(self.client.read("/run/lab/down")? == sent);
        Ok(())
    }

    pub fn both_ways(&self) -> Result<()> {
        self.up().and_then(|()| self.down())
    }
}

/// The command exited 1 and its message has all of `words`.
#[track_caller]
pub fn assert_refused(output: &Output, words: &[&str]) {
    assert_eq!(output.code, Some(1), "{output:?}");
    for word in words {
        assert!(output.stderr.contains(word), "{word:?} is missing from: {}", output.stderr);
    }
}

/// `run` refuses `config` with all of `words`, and leaves nothing behind.
pub fn expect_refusal(balancer: &Node, config: &str, words: &[&str]) -> Result<()> {
    let before = footprint(balancer)?;
    let turnout = Turnout::instance(balancer, "refused");
    turnout.write(config)?;
    assert_refused(&turnout.try_run(&format!("run {}", turnout.file()))?, words);
    assert_eq!(footprint(balancer)?, before);
    Ok(())
}

pub fn turnout_as_nobody(node: &Node, args: &str) -> Result<Output> {
    // The build may lie in a home folder that others cannot enter.
    node.run("install --mode 755 /run/lab/bin/turnout /run/lab/public-turnout")?;
    node.try_run(&format!(
        "setpriv --reuid 65534 --regid 65534 --clear-groups /run/lab/public-turnout {args}"
    ))
}

//! What several topics share.

use std::net::IpAddr;

use anyhow::Result;
use xtask::lab::{Node, Output, Turnout};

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

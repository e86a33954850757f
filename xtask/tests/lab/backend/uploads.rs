//! Uploads through each tunnel, to a backend that `turnout backend` has set up.
//!
//! `client -- router -- balancer, web-1`

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{Lab, Node, SERVICE, Turnout};

use crate::support::crossings;

const LENGTH: usize = 1 << 20;

/// The packets that come in at `node` and match an nftables rule.
struct Tally<'a>(&'a Node);

impl<'a> Tally<'a> {
    fn new(node: &'a Node, matching: &[&str], verdict: &str) -> Result<Self> {
        let rules = matching.iter().map(|rule| format!("{rule} counter name seen {verdict};"));
        let rules: String = rules.collect();
        node.run(&format!(
            "nft 'table inet tally {{ counter seen {{ }}; \
             chain in {{ type filter hook prerouting priority 0; {rules} }}; }}'"
        ))?;
        Ok(Self(node))
    }

    fn read(&self) -> Result<u64> {
        let list: Value = serde_json::from_str(&self.0.run("nft --json list counters")?)?;
        list["nftables"][1]["counter"]["packets"].as_u64().context("nft lists no counter")
    }
}

fn need_neither_icmp_nor_fragments(forward: &str) -> Result<()> {
    let lab = Lab::new(1)?;
    lab.backends[0].hold(SERVICE)?;
    let _nginx = crossings::serve(&lab)?;
    let _turnout = Turnout::started(&lab.balancer, &crossings::config(&lab, "native", forward))?;
    let too_big = ["icmp type destination-unreachable", "icmpv6 type packet-too-big"];
    let errors = Tally::new(&lab.client, &too_big, "drop")?;
    let pieces = ["ip frag-off & 0x3fff != 0", "exthdr frag exists"];
    let fragments = Tally::new(&lab.backends[0], &pieces, "drop")?;

    crossings::transfer(&lab, LENGTH)?;
    assert_eq!((errors.read()?, fragments.read()?), (0, 0));
    Ok(())
}

#[test]
fn ipip_needs_neither_icmp_nor_fragments() -> Result<()> {
    need_neither_icmp_nor_fragments("ipip")
}

#[test]
fn gue_needs_neither_icmp_nor_fragments() -> Result<()> {
    need_neither_icmp_nor_fragments("gue")
}

#[test]
fn gre_needs_neither_icmp_nor_fragments() -> Result<()> {
    need_neither_icmp_nor_fragments("gre")
}

/// GRO looks into GUE only on a host with a FOU socket.
#[test]
fn segments_that_gro_merged_in_the_tunnel_are_unwrapped() -> Result<()> {
    for forward in ["ipip", "gre"] {
        merged_segments_arrive(&Lab::new(1)?, forward)?;
    }
    Ok(())
}

pub fn merged_segments_arrive(lab: &Lab, forward: &str) -> Result<()> {
    let backend = &lab.backends[0];
    backend.hold(SERVICE)?;
    hold_frames_for_gro(backend)?;
    let _nginx = crossings::serve(lab)?;
    let _turnout = Turnout::started(&lab.balancer, &crossings::config(lab, "native", forward))?;
    let merged = Tally::new(backend, &["meta l4proto tcp meta length > 1500"], "accept")?;

    crossings::transfer(lab, LENGTH)?;
    assert!(merged.read()? > 0, "no merged {forward} packet was unwrapped");
    Ok(())
}

/// A veth hands each frame on at once, unless GRO is told to wait for more.
pub fn hold_frames_for_gro(node: &Node) -> Result<()> {
    node.run("sh -c 'echo 2000000 > /sys/class/net/lan0/gro_flush_timeout'").map(drop)
}

//! What `turnout backend` changes on its host, and that it all goes again.
//!
//! `gateway ---- server`

use std::{fmt::Display, net::UdpSocket, time::Duration};

use anyhow::Result;
use xtask::lab::{Family, INTERFACE, MinimalLab, Node, Output, SERVICE, wait_until};

use crate::support::{assert_refused, footprint, turnout_as_nobody};

const MATCH_NOTHING: &str = "bpf bytecode '1,6 0 0 0,'";

fn server() -> Result<(Node, Node)> {
    MinimalLab::new().map(|lab| (lab.balancer, lab.gateway))
}

fn try_backend(node: &Node, args: &str) -> Result<Output> {
    node.try_run(&format!("turnout backend --interface {INTERFACE} {args}"))
}

fn backend(node: &Node, args: &str) -> Result<String> {
    node.run(&format!("turnout backend --interface {INTERFACE} {args}"))
}

fn holds(node: &Node, address: &str) -> Result<bool> {
    Ok(!node.run(&format!("ip address show dev lo to {address}"))?.is_empty())
}

fn filters(node: &Node) -> Result<String> {
    node.run("tc filter show dev lan0 ingress")
}

/// Whether `asker` gets an answer to ARP or NDP for `address`.
fn resolves(asker: &Node, address: impl Display) -> Result<bool> {
    for family in ["ipv4", "ipv6"] {
        asker.set_sysctl(&format!("{family}/neigh/lan0/retrans_time_ms"), 100)?;
    }
    asker.run(&format!("ip neighbour flush to {address}"))?;
    asker.run(&format!("ip neighbour replace {address} dev lan0 use"))?;
    let mut entry = String::new();
    wait_until("the neighbour is resolved or given up", || {
        entry = asker.run(&format!("ip neighbour show to {address}"))?;
        Ok(entry.contains("lladdr") || entry.contains("FAILED"))
    })?;
    Ok(entry.contains("lladdr"))
}

#[test]
fn held_addresses_get_no_arp_or_ndp_answer() -> Result<()> {
    let (server, gateway) = server()?;
    server.hold(SERVICE)?;
    for family in Family::BOTH {
        assert!(resolves(&gateway, server.address.of(family))?);
        assert!(!resolves(&gateway, SERVICE.of(family))?);
    }

    server.set_sysctl("ipv4/conf/lan0/arp_ignore", 0)?;
    assert!(resolves(&gateway, SERVICE.v4)?, "the test cannot see an answer");
    Ok(())
}

#[test]
fn a_reply_from_a_held_address_does_not_announce_it() -> Result<()> {
    let (server, gateway) = server()?;
    server.hold(SERVICE)?;
    gateway.run("ip route add 192.0.2.0/24 dev lan0")?;
    let listener = gateway.enter(|| Ok(UdpSocket::bind("10.0.0.1:53")?))?;
    listener.set_read_timeout(Some(Duration::from_secs(10)))?;

    server.enter(|| Ok(UdpSocket::bind("192.0.2.10:53")?.send_to(b"x", "10.0.0.1:53")?))?;
    listener.recv(&mut [0])?;
    let learned = gateway.run("ip -4 neighbour")?;
    assert!(learned.contains("10.0.0.2") && !learned.contains("192.0.2.10"), "{learned}");
    Ok(())
}

#[test]
fn remove_restores_everything() -> Result<()> {
    let (server, _gateway) = server()?;
    server.set_sysctl("ipv4/conf/lan0/rp_filter", 1)?;
    let before = footprint(&server)?;

    server.hold(SERVICE)?;
    server.hold(SERVICE)?;
    assert_eq!(filters(&server)?.matches("handle").count(), 1);
    for (setting, value) in [("arp_ignore", 3), ("arp_announce", 2), ("rp_filter", 2)] {
        assert_eq!(server.sysctl(&format!("ipv4/conf/lan0/{setting}"))?, value, "{setting}");
    }

    for _ in 0..2 {
        backend(&server, "--remove")?;
        assert_eq!(footprint(&server)?, before);
    }
    Ok(())
}

#[test]
fn runs_add_up_and_are_removed_by_address() -> Result<()> {
    let (server, _gateway) = server()?;
    let before = footprint(&server)?;
    backend(&server, "--address 192.0.2.10")?;
    let with_first = footprint(&server)?;
    assert_eq!(filters(&server)?, "");

    backend(&server, "--address 192.0.2.11 --from 10.0.0.1")?;
    assert!(holds(&server, "192.0.2.10")? && holds(&server, "192.0.2.11")?);
    assert!(filters(&server)?.contains("turnout_unwrap"));

    backend(&server, "--remove --address 192.0.2.11")?;
    assert_eq!(footprint(&server)?, with_first);
    backend(&server, "--remove --address 192.0.2.10")?;
    assert_eq!(footprint(&server)?, before);
    Ok(())
}

#[test]
fn what_was_there_before_stays() -> Result<()> {
    for qdisc in ["clsact", "ingress"] {
        let (server, gateway) = server()?;
        server.run("ip address add 192.0.2.10/32 dev lo")?;
        server.run(&format!("tc qdisc add dev lan0 {qdisc}"))?;
        let before = footprint(&server)?;

        server.hold(SERVICE)?;
        assert!(!resolves(&gateway, SERVICE.v4)?, "an address of global scope is hidden too");
        backend(&server, "--remove")?;
        assert_eq!(footprint(&server)?, before);
    }
    Ok(())
}

#[test]
fn a_filter_that_came_later_keeps_its_qdisc() -> Result<()> {
    let (server, _gateway) = server()?;
    server.hold(SERVICE)?;
    server.run(&format!("tc filter add dev lan0 egress priority 7 {MATCH_NOTHING}"))?;
    backend(&server, "--remove")?;
    assert_eq!(filters(&server)?, "");
    assert!(server.run("tc filter show dev lan0 egress")?.contains("pref 7"));
    Ok(())
}

#[test]
fn anothers_filter_is_not_replaced() -> Result<()> {
    for hook in ["ingress", "egress"] {
        let (server, _gateway) = server()?;
        server.run("tc qdisc add dev lan0 clsact")?;
        server
            .run(&format!("tc filter add dev lan0 {hook} priority 20 handle 1 {MATCH_NOTHING}"))?;
        let before = footprint(&server)?;

        let output = try_backend(&server, "--address 192.0.2.10 --from 10.0.0.1")?;
        assert_refused(&output, &["priority 20", "tc filter show", hook]);
        assert_eq!(footprint(&server)?, before);
    }
    Ok(())
}

#[test]
fn a_failure_halfway_leaves_the_earlier_set_up() -> Result<()> {
    let (server, _gateway) = server()?;
    server.set_sysctl("ipv6/conf/lo/disable_ipv6", 1)?;
    backend(&server, "--address 192.0.2.9")?;
    let before = footprint(&server)?;

    let output = try_backend(&server, "--address 192.0.2.10 2001:db8::10 --from 10.0.0.1")?;
    assert_refused(&output, &["2001:db8::10", "IPv6"]);
    assert_eq!(footprint(&server)?, before);
    Ok(())
}

#[test]
fn an_address_stays_until_its_last_interface_lets_go() -> Result<()> {
    let (server, gateway) = server()?;
    server.connect("lan1", &gateway, "lan1")?;
    server.hold(SERVICE)?;
    server.run("turnout backend --interface lan1 --address 192.0.2.10 --from 10.0.0.1")?;

    backend(&server, "--remove")?;
    assert!(holds(&server, "192.0.2.10")? && !holds(&server, "2001:db8::10")?);
    server.run("ip link delete lan1")?;
    server.run("turnout backend --interface lan1 --remove")?;
    assert!(!holds(&server, "192.0.2.10")?);
    Ok(())
}

#[test]
fn namespaces_that_share_run_keep_separate_records() -> Result<()> {
    let (server, _gateway) = server()?;
    let before = footprint(&server)?;
    server.hold(SERVICE)?;
    let script =
        "ip link add lan0 type veth peer lan1 && turnout backend --interface lan0 --remove";
    server.run(&format!("unshare --net sh -c '{script}'"))?;

    backend(&server, "--remove")?;
    assert_eq!(footprint(&server)?, before);
    Ok(())
}

#[test]
fn mistakes_are_refused_with_the_fix() -> Result<()> {
    let (server, _gateway) = server()?;
    let before = footprint(&server)?;
    let on = |interface| format!("backend --interface {interface} --address 192.0.2.10");

    assert_refused(&turnout_as_nobody(&server, &on("lan0"))?, &["root", "sudo"]);
    assert_refused(&server.try_run(&format!("turnout {}", on("lan9")))?, &["lan9", "lan0"]);
    assert_refused(&server.try_run(&format!("turnout {}", on("lo")))?, &["Ethernet"]);
    assert_refused(&try_backend(&server, "--address 10.0.0.2")?, &["10.0.0.2", "--address"]);
    assert_eq!(try_backend(&server, "--address 192.0.2.10:80")?.code, Some(2));
    assert_eq!(footprint(&server)?, before);
    Ok(())
}

//! Source ports come round again while the backend still remembers their last connections.

use std::{collections::BTreeSet, thread};

use anyhow::Result;
use xtask::lab::{Family, Lab, Node, Subnet, Turnout};

use super::{
    client::{Connection, short_connections},
    site::{BACKEND_PORT, FEW_PORTS, Site, leave_few_ports},
};
use crate::support::{
    counters::{drops, kernel_counter},
    modes::Mode,
};

/// `client, far-1 -- router -- balancer, web-1`, where `far-1` is a client too.
#[test]
fn a_hundred_thousand_short_connections_neither_stall_nor_collide() -> Result<()> {
    const EACH: usize = 25_000;
    let (lab, mode) = (Lab::builder().backends(1).far_backends(1).build()?, Mode::FULL_4);
    let _nginx = lab.backends[0].start_nginx_on(&[BACKEND_PORT])?;
    let web = mode.table("web", &[mode.web().to_string()], &lab.backends, &[BACKEND_PORT]);
    let turnout = Turnout::started(&lab.balancer, &format!("interface = 'lan0'\n{web}"))?;

    // Linux offsets the timestamps of each pair of addresses at random.
    let (with_timestamps, without) = (&lab.client, &lab.far_backends[0]);
    without.set_sysctl("ipv4/tcp_timestamps", 0)?;
    let mut clients = Vec::<(&Node, _)>::new();
    for (node, link) in [(with_timestamps, Subnet::CLIENTS), (without, Subnet::FAR)] {
        let second = link.host(100).of(Family::V4);
        node.run(&format!("ip address add {second}/24 dev lan0"))?;
        clients.extend([(node, node.address.of(Family::V4)), (node, second)]);
    }
    let ports = thread::scope(|scope| {
        let start = |&(node, from)| {
            scope.spawn(move || short_connections(node, Some(from), mode.web(), EACH))
        };
        let running = Vec::from_iter(clients.iter().map(start));
        running.into_iter().map(|client| client.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;

    assert!(ports.concat().iter().all(|port| (1024..32_768).contains(port) || *port > 60_999));
    for client in [with_timestamps, without] {
        assert_eq!(kernel_counter(client, "TcpExtTCPSynRetrans")?, 0, "on {}", client.name);
        assert_eq!(kernel_counter(client, "TcpActiveOpens")?, 2 * EACH as u64);
    }
    assert_eq!(drops(&turnout, "web", "no_port")?, 0);
    Ok(())
}

/// The backend's SACK blocks name shifted sequence numbers, which mean nothing to the client.
#[test]
fn sack_repairs_losses_on_a_reused_port() -> Result<()> {
    let site = Site::new(Mode::FULL_4, 1)?;
    leave_few_ports(&site.balancer)?;
    let _turnout = site.start("", "")?;
    let used = short_connections(&site.client, None, site.mode.web(), 4 * FEW_PORTS)?;
    assert_eq!(BTreeSet::from_iter(used).len(), FEW_PORTS, "some port is still fresh");

    site.router.run(
        "nft 'add table ip loss; add chain ip loss some { type filter hook forward priority 0; }; \
         add rule ip loss some meta length > 1000 numgen inc mod 25 == 20 drop'",
    )?;
    // Half of all connections happen to start where they need no shift.
    for _ in 0..12 {
        site.transfer_both_ways(0, 1_000_000)?;
    }
    for sender in [&site.client, &site.nodes[0]] {
        assert_ne!(kernel_counter(sender, "TcpExtTCPSackRecovery")?, 0, "on {}", sender.name);
        assert_eq!(kernel_counter(sender, "TcpExtTCPSACKDiscard")?, 0, "on {}", sender.name);
        assert_eq!(kernel_counter(sender, "TcpInCsumErrors")?, 0, "on {}", sender.name);
    }
    assert_eq!(kernel_counter(&site.client, "TcpExtTCPSynRetrans")?, 0);
    Ok(())
}

#[test]
fn a_connection_that_the_balancer_forgot_is_reset_and_holds_up_no_client() -> Result<()> {
    for mode in [Mode::FULL_4, Mode { service: Family::V6, ..Mode::FULL_4 }] {
        let site = Site::new(mode, 1)?;
        leave_few_ports(&site.balancer)?;
        let forgetful = site.start("", "")?;
        let _forgotten = Connection::hold(&site.client, mode.web(), 30)?;
        forgetful.run("detach")?;
        let _turnout = site.start("", "")?;

        short_connections(&site.client, None, mode.web(), 600)?;
        for sign in ["TcpExtTCPSYNChallenge", "TcpEstabResets"] {
            assert_ne!(kernel_counter(&site.nodes[0], sign)?, 0, "{sign}");
        }
        for stall in ["TcpOutRsts", "TcpExtTCPSynRetrans"] {
            assert_eq!(kernel_counter(&site.client, stall)?, 0, "{stall}");
        }
    }
    Ok(())
}

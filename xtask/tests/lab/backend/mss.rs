//! The segment size that a backend offers its clients.
//!
//! `gateway ---- server`

use std::{
    net::{IpAddr, TcpListener, TcpStream},
    time::Duration,
};

use anyhow::Result;
use socket2::SockRef;
use xtask::lab::{Family, MinimalLab, Node, SERVICE, Subnet};

struct Scene {
    server: Node,
    client: Node,
    listener: TcpListener,
}

impl Scene {
    fn new() -> Result<Self> {
        let MinimalLab { balancer: server, gateway: client } = MinimalLab::new()?;
        // So that the client's MSS is just what it is offered.
        client.set_sysctl("ipv4/tcp_timestamps", 0)?;
        client.run("ip link set lan0 mtu 9000")?;
        for family in Family::BOTH {
            let (services, via) = (Subnet::SERVICES.prefix(family), server.address.of(family));
            client.run(&format!("ip route add {services} via {via}"))?;
        }
        let listener = server.enter(|| Ok(TcpListener::bind("[::]:80")?))?;
        Ok(Self { server, client, listener })
    }

    fn backend(&self, args: &str) -> Result<()> {
        self.server.run(&format!("turnout backend --interface lan0 {args}")).map(drop)
    }

    fn offer(&self, address: IpAddr) -> Result<u32> {
        let (server, patience) = ((address, 80).into(), Duration::from_secs(10));
        let stream = self.client.enter(|| Ok(TcpStream::connect_timeout(&server, patience)?))?;
        Ok(SockRef::from(&stream).tcp_mss()?)
    }

    /// At the service's IPv4 address, and at its IPv6 one.
    fn offers(&self) -> Result<[u32; 2]> {
        Ok([self.offer(SERVICE.v4.into())?, self.offer(SERVICE.v6.into())?])
    }
}

#[test]
fn the_offer_leaves_room_for_the_longest_tunnel_from_the_sources() -> Result<()> {
    let scene = Scene::new()?;
    for (from, room) in [("--from 10.0.0.1", 28), ("--from 10.0.0.1 fd00::1", 48), ("", 0)] {
        scene.backend(&format!("--address 192.0.2.10 2001:db8::10 {from}"))?;
        assert_eq!(scene.offers()?, [1460 - room, 1440 - room], "{from}");
    }
    Ok(())
}

#[test]
fn only_tunnelled_addresses_offer_less() -> Result<()> {
    let scene = Scene::new()?;
    scene.backend("--address 192.0.2.10 --from 10.0.0.1")?;
    scene.backend("--address 2001:db8::10")?;
    assert_eq!(scene.offers()?, [1432, 1440]);
    assert_eq!(scene.offer(scene.server.address.v4.into())?, 1460);
    Ok(())
}

#[test]
fn the_offer_follows_the_mtu_and_never_rises() -> Result<()> {
    let scene = Scene::new()?;
    scene.server.hold(SERVICE)?;
    for mtu in [1400, 4000] {
        scene.server.run(&format!("ip link set lan0 mtu {mtu}"))?;
        assert_eq!(scene.offers()?, [mtu - 88, mtu - 108]);
    }
    SockRef::from(&scene.listener).set_tcp_mss(1000)?;
    assert_eq!(scene.offers()?, [1000, 1000]);
    Ok(())
}

#[test]
fn a_checksum_that_the_card_finishes_comes_out_right() -> Result<()> {
    let scene = Scene::new()?;
    // The bridge leaves checksums to its port, where the kernel finishes them, after the filter.
    for line in [
        "ip address flush dev lan0",
        "ip link add br0 up type bridge",
        "ip link set lan0 master br0",
        "ip address add 10.0.0.2/24 dev br0",
        "turnout backend --interface br0 --address 192.0.2.10 --from 10.0.0.1",
    ] {
        scene.server.run(line)?;
    }
    assert!(scene.server.run("ethtool --show-offload br0")?.contains("tx-checksumming: on"));
    assert_eq!(scene.offer(SERVICE.v4.into())?, 1432);
    Ok(())
}

#[test]
fn a_qdisc_without_egress_gets_a_warning() -> Result<()> {
    let scene = Scene::new()?;
    scene.server.run("tc qdisc add dev lan0 ingress")?;
    let line = "turnout backend --interface lan0 --address 192.0.2.10 --from 10.0.0.1";
    let output = scene.server.try_run(line)?;
    assert!(output.code == Some(0) && output.stderr.contains("MSS"), "{output:?}");
    let filters = scene.server.run("tc filter show dev lan0 ingress")?;
    assert!(filters.contains("turnout_unwrap") && !filters.contains("turnout_mss"), "{filters}");
    Ok(())
}

//! Which tunnels `turnout backend` unwraps. The gateway plays the balancer, with built packets.
//!
//! `gateway ---- server`

use std::{
    net::{IpAddr, SocketAddr, UdpSocket},
    time::Duration,
};

use anyhow::Result;
use etherparse::{IpFragOffset, IpNumber, Ipv4Header, PacketBuilder};
use nix::{
    sched::{CpuSet, sched_getcpu, sched_setaffinity},
    unistd::Pid,
};
use socket2::{Domain, Protocol, Socket, Type};
use xtask::lab::{Addresses, Family, MinimalLab, Node, SERVICE, Subnet};

const PORT: u16 = 5000;
const CLIENT: Addresses = Subnet::CLIENTS.host(2);
const INSIDER: Addresses = Subnet::NEAR.host(77);
const OUTSIDER: Addresses = Subnet::FAR.host(77);

struct Scene {
    server: Node,
    gateway: Node,
    socket: UdpSocket,
}

impl Scene {
    fn new() -> Result<Self> {
        let MinimalLab { balancer: server, gateway } = MinimalLab::new()?;
        server.hold(SERVICE)?;
        let socket = server.enter(|| Ok(UdpSocket::bind(("::", PORT))?))?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(Self { server, gateway, socket })
    }

    fn wrap(&self, from: IpAddr, inner: &[u8]) -> Result<Vec<u8>> {
        let protocol = if inner[0] >> 4 == 4 { IpNumber::IPV4 } else { IpNumber::IPV6 };
        let to = self.server.address;
        let builder = match from {
            IpAddr::V4(from) => PacketBuilder::ipv4(from.octets(), to.v4.octets(), 64),
            IpAddr::V6(from) => PacketBuilder::ipv6(from.octets(), to.v6.octets(), 64),
        };
        let mut packet = Vec::new();
        builder.write(&mut packet, protocol, inner)?;
        Ok(packet)
    }

    /// The payloads that reach the server's socket. A plain datagram marks the end.
    fn delivered(&self, family: Family, packets: &[Vec<u8>]) -> Result<Vec<String>> {
        let to = self.server.address.of(family);
        let end = datagram(CLIENT.of(family), to, "end")?;
        self.gateway.enter(|| {
            // Packets from one CPU arrive in order.
            let mut this_cpu = CpuSet::new();
            this_cpu.set(sched_getcpu()?)?;
            sched_setaffinity(Pid::from_raw(0), &this_cpu)?;
            let to = SocketAddr::new(to, 0);
            let whole_packets = Protocol::from(nix::libc::IPPROTO_RAW);
            let raw = Socket::new(Domain::for_address(to), Type::RAW, Some(whole_packets))?;
            for packet in packets.iter().chain([&end]) {
                raw.send_to(packet, &to.into())?;
            }
            Ok(())
        })?;
        let mut payloads = Vec::new();
        loop {
            let mut payload = [0; 1500];
            let length = self.socket.recv(&mut payload)?;
            match str::from_utf8(&payload[..length])? {
                "end" => return Ok(payloads),
                payload => payloads.push(payload.to_owned()),
            }
        }
    }
}

fn datagram(from: IpAddr, to: IpAddr, payload: &str) -> Result<Vec<u8>> {
    let builder = match (from, to) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => anyhow::bail!("{from} and {to} are of different families"),
    };
    let mut packet = Vec::new();
    builder.udp(PORT, PORT).write(&mut packet, payload.as_bytes())?;
    Ok(packet)
}

#[test]
fn only_tunnels_from_the_prefix_to_a_held_address_are_unwrapped() -> Result<()> {
    let scene = Scene::new()?;
    let long = "long".repeat(340);
    for outer in Family::BOTH {
        for inner in Family::BOTH {
            let tunnel = |from: Addresses, to: Addresses, payload| {
                scene.wrap(from.of(outer), &datagram(CLIENT.of(inner), to.of(inner), payload)?)
            };
            let packets = [
                tunnel(INSIDER, SERVICE, "")?,
                tunnel(OUTSIDER, SERVICE, "from outside")?,
                tunnel(INSIDER, scene.server.address, "to another address")?,
                tunnel(INSIDER, SERVICE, &long)?,
            ];
            assert_eq!(scene.delivered(outer, &packets)?, ["", &long], "{inner:?} in {outer:?}");
        }
    }
    Ok(())
}

#[test]
fn outer_fragments_and_cut_packets_are_not_unwrapped() -> Result<()> {
    let scene = Scene::new()?;
    let inner = |payload| datagram(CLIENT.v4.into(), SERVICE.v4.into(), payload);
    let fragment = |offset, more, payload| -> Result<Vec<u8>> {
        let packet = scene.wrap(INSIDER.v4.into(), &inner(payload)?)?;
        let (mut header, rest) = Ipv4Header::from_slice(&packet)?;
        (header.fragment_offset, header.more_fragments) = (IpFragOffset::try_new(offset)?, more);
        Ok([&header.to_bytes(), rest].concat())
    };
    let mut packets = vec![fragment(0, true, "first")?, fragment(100, false, "last")?];
    let cut = inner("cut")?;
    for length in 1..cut.len() {
        packets.push(scene.wrap(INSIDER.v4.into(), &cut[..length])?);
    }
    packets.push(fragment(0, false, "whole")?);
    assert_eq!(scene.delivered(Family::V4, &packets)?, ["whole"]);
    Ok(())
}

#[test]
fn each_address_has_the_sources_of_its_latest_run() -> Result<()> {
    let scene = Scene::new()?;
    let other = Subnet::SERVICES.host(11).v4;
    let mut packets = Vec::new();
    for (from, source) in [(INSIDER, "insider"), (OUTSIDER, "outsider")] {
        for (to, target) in [(SERVICE.v4, "first"), (other, "second")] {
            let inner = datagram(CLIENT.v4.into(), to.into(), &format!("{source} to {target}"))?;
            packets.push(scene.wrap(from.v4.into(), &inner)?);
        }
    }
    let after = |args: String| {
        scene.server.run(&format!("turnout backend --interface lan0 {args}"))?;
        scene.delivered(Family::V4, &packets)
    };

    let both = after(format!("--address {other} --from {}", OUTSIDER.v4))?;
    assert_eq!(both, ["insider to first", "outsider to second"]);
    assert_eq!(after(format!("--address {}", SERVICE.v4))?, ["outsider to second"]);
    assert_eq!(after(format!("--address {other} --from ::/0"))?, [""; 0]);
    Ok(())
}

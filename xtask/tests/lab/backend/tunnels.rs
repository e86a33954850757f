//! Which tunnels `turnout backend` unwraps. The gateway plays the balancer, with built packets.
//!
//! `gateway ---- server`

use std::{io::IoSliceMut, net::UdpSocket, os::fd::AsRawFd, time::Duration};

use anyhow::{Context, Result};
use etherparse::{IpFragOffset, Ipv4Options};
use nix::{
    sched::sched_getcpu,
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt},
};
use xtask::lab::{Addresses, Family, INTERFACE, MinimalLab, Node, SERVICE, Subnet, wait_until};

use super::uploads::hold_frames_for_gro;
use crate::support::{
    cpus,
    wrapping::{INNER_PORT, Tunnel, Wrapping, datagram, framed, with_class, with_ipv4_header},
};

const CLIENT: Addresses = Subnet::CLIENTS.host(2);
const INSIDER: Addresses = Subnet::NEAR.host(77);
const OUTSIDER: Addresses = Subnet::FAR.host(77);
const SERVER: Addresses = Subnet::NEAR.balancer();

struct Scene {
    server: Node,
    gateway: Node,
    socket: UdpSocket,
}

impl Scene {
    fn new() -> Result<Self> {
        let MinimalLab { balancer: server, gateway } = MinimalLab::new()?;
        server.hold(SERVICE)?;
        let socket = server.enter(|| Ok(UdpSocket::bind(("::", INNER_PORT))?))?;
        socket.set_read_timeout(Some(Duration::from_secs(10)))?;
        setsockopt(&socket, sockopt::IpRecvTos, &true)?;
        setsockopt(&socket, sockopt::Ipv6RecvTClass, &true)?;
        Ok(Self { server, gateway, socket })
    }

    /// The payloads that reach the server's socket.
    fn delivered(&self, packets: &[Vec<u8>]) -> Result<Vec<String>> {
        Ok(self.delivered_with_class(packets)?.into_iter().map(|(payload, _)| payload).collect())
    }

    /// A plain datagram marks the end.
    fn delivered_with_class(&self, packets: &[Vec<u8>]) -> Result<Vec<(String, u8)>> {
        self.send(&[packets, &[datagram(CLIENT.v4.into(), SERVER.v4.into(), "end")]].concat())?;
        let mut delivered = Vec::new();
        loop {
            match self.receive()? {
                (payload, _) if payload == "end" => return Ok(delivered),
                datagram => delivered.push(datagram),
            }
        }
    }

    fn send(&self, packets: &[Vec<u8>]) -> Result<()> {
        let (mac, tap) = (self.server.mac(INTERFACE)?, self.gateway.tap(INTERFACE)?);
        self.gateway.enter(|| {
            // Packets from one CPU arrive in order.
            cpus::move_to(sched_getcpu()?)?;
            packets.iter().try_for_each(|packet| tap.send(mac, &framed(mac, packet)))
        })
    }

    fn receive(&self) -> Result<(String, u8)> {
        let (mut payload, mut control) = ([0; 1500], nix::cmsg_space!(i32, i32));
        let (socket, mut parts) = (self.socket.as_raw_fd(), [IoSliceMut::new(&mut payload)]);
        let message = recvmsg::<()>(socket, &mut parts, Some(&mut control), MsgFlags::empty())?;
        let class = message.cmsgs()?.find_map(|control| match control {
            ControlMessageOwned::Ipv4Tos(class) => Some(class),
            ControlMessageOwned::Ipv6TClass(class) => class.try_into().ok(),
            _ => None,
        });
        let length = message.bytes;
        Ok((str::from_utf8(&payload[..length])?.into(), class.context("no traffic class")?))
    }
}

/// A packet that is to be unwrapped.
fn proper(wrapping: Wrapping, payload: &str) -> Result<Vec<u8>> {
    wrapping.wrap(INSIDER, SERVER, &wrapping.datagram(CLIENT, SERVICE, payload))
}

#[test]
fn only_tunnels_from_the_prefix_to_a_held_address_are_unwrapped() -> Result<()> {
    let scene = Scene::new()?;
    let long = "long".repeat(340);
    for wrapping in Wrapping::all() {
        let tunnel = |from, to, payload| {
            wrapping.wrap(from, SERVER, &wrapping.datagram(CLIENT, to, payload))
        };
        let packets = [
            tunnel(INSIDER, SERVICE, "")?,
            tunnel(OUTSIDER, SERVICE, "from outside")?,
            tunnel(INSIDER, SERVER, "to another address")?,
            tunnel(INSIDER, SERVICE, &long)?,
            [proper(wrapping, "padded")?, vec![0xee; 9]].concat(),
        ];
        assert_eq!(scene.delivered(&packets)?, ["", &long, "padded"], "{wrapping:?}");
    }
    Ok(())
}

#[test]
fn cut_packets_are_not_completed_by_padding() -> Result<()> {
    let scene = Scene::new()?;
    for wrapping in Wrapping::all() {
        let inner = wrapping.datagram(CLIENT, SERVICE, "cut");
        let mut packets = Vec::new();
        for length in 0..inner.len() {
            let cut = wrapping.wrap(INSIDER, SERVER, &inner[..length])?;
            packets.extend([[&cut, &inner[length..]].concat(), cut]);
        }
        packets.push(proper(wrapping, "whole")?);
        assert_eq!(scene.delivered(&packets)?, ["whole"], "{wrapping:?}");
    }
    Ok(())
}

#[test]
fn outer_headers_that_no_balancer_sends_are_not_unwrapped() -> Result<()> {
    let scene = Scene::new()?;
    for wrapping in Wrapping::all().filter(|wrapping| wrapping.outer == Family::V4) {
        let fragment = |offset, more, payload| {
            with_ipv4_header(&proper(wrapping, payload)?, |header| {
                header.fragment_offset = IpFragOffset::try_new(offset)?;
                header.more_fragments = more;
                Ok(())
            })
        };
        let mut packets = vec![fragment(0, true, "first")?, fragment(100, false, "last")?];
        let flipped_bits: &[(usize, u8)] = match wrapping.tunnel {
            // The other family's protocol.
            Tunnel::Ipip => &[(9, 4 ^ 41)],
            // Another port, and variant 0.
            Tunnel::Gue => &[(23, 1), (28, 0x40)],
            // A checksum, a key, version 1, and another protocol.
            Tunnel::Gre => &[(20, 0x80), (20, 0x20), (21, 1), (23, 6)],
        };
        for &(at, bits) in flipped_bits {
            let mut packet = proper(wrapping, &format!("byte {at}"))?;
            packet[at] ^= bits;
            packets.push(with_ipv4_header(&packet, |_| Ok(()))?);
        }
        packets.push(fragment(0, false, "plain")?);
        assert_eq!(scene.delivered(&packets)?, ["plain"], "{wrapping:?}");
    }
    Ok(())
}

#[test]
fn inner_packets_may_have_options_and_be_fragments() -> Result<()> {
    let scene = Scene::new()?;
    for wrapping in Wrapping::all() {
        // The tail is one byte.
        let whole = wrapping.datagram(CLIENT, SERVICE, "in pieces");
        let (header, udp) = whole.split_at(whole.len() - 17);
        let mut packets = Vec::new();
        for (offset, piece, more) in [(2, &udp[16..], false), (0, &udp[..16], true)] {
            let fragment = match wrapping.inner {
                Family::V4 => with_ipv4_header(&[header, piece].concat(), |header| {
                    header.options = Ipv4Options::from([1; 4]);
                    header.fragment_offset = IpFragOffset::try_new(offset.into())?;
                    (header.dont_fragment, header.more_fragments) = (false, more);
                    Ok(())
                })?,
                Family::V6 => {
                    let extension = [17, 0, 0, offset << 3 | u8::from(more), 0, 0, 0, 1];
                    let length_and_next = [0, u8::try_from(8 + piece.len())?, 44];
                    [&header[..4], &length_and_next, &header[7..], &extension, piece].concat()
                }
            };
            packets.push(wrapping.wrap(INSIDER, SERVER, &fragment)?);
        }
        assert_eq!(scene.delivered(&packets)?, ["in pieces"], "{wrapping:?}");
    }
    Ok(())
}

/// GRO verifies an outer UDP checksum and marks the packet, as a card does.
#[test]
fn a_right_outer_checksum_does_not_vouch_for_the_inner_one() -> Result<()> {
    let scene = Scene::new()?;
    for wrapping in Wrapping::all() {
        let mut damaged = wrapping.datagram(CLIENT, SERVICE, "damaged");
        *damaged.last_mut().context("the packet is empty")? ^= 1;
        let packets = [wrapping.wrap(INSIDER, SERVER, &damaged)?, proper(wrapping, "sound")?];
        assert_eq!(scene.delivered(&packets)?, ["sound"], "{wrapping:?}");
    }
    Ok(())
}

#[test]
fn congestion_marks_leave_the_tunnel_as_rfc_6040_says() -> Result<()> {
    const INNER_DSCP: u8 = 46 << 2;
    const OUTER_DSCP: u8 = 17 << 2;
    const NOT: u8 = 0b00;
    const ECT0: u8 = 0b10;
    const ECT1: u8 = 0b01;
    const CE: u8 = 0b11;
    const ORDER: [u8; 4] = [NOT, ECT0, ECT1, CE];
    // Figure 4: a row for each inner field, and a column for each outer one.
    const LEAVING: [[Option<u8>; 4]; 4] = [
        [Some(NOT), Some(NOT), Some(NOT), None],
        [Some(ECT0), Some(ECT0), Some(ECT1), Some(CE)],
        [Some(ECT1), Some(ECT1), Some(ECT1), Some(CE)],
        [Some(CE); 4],
    ];
    let scene = Scene::new()?;
    for wrapping in Wrapping::all() {
        let (mut packets, mut expected) = (Vec::new(), Vec::new());
        for (inner, row) in ORDER.into_iter().zip(LEAVING) {
            for (outer, leaving) in ORDER.into_iter().zip(row) {
                let name = format!("{inner:02b} in {outer:02b}");
                let sent =
                    with_class(wrapping.datagram(CLIENT, SERVICE, &name), INNER_DSCP | inner)?;
                packets
                    .push(with_class(wrapping.wrap(INSIDER, SERVER, &sent)?, OUTER_DSCP | outer)?);
                expected.extend(leaving.map(|ecn| (name, INNER_DSCP | ecn)));
            }
        }
        assert_eq!(scene.delivered_with_class(&packets)?, expected, "{wrapping:?}");
    }
    Ok(())
}

#[test]
fn each_address_has_the_sources_of_its_latest_run() -> Result<()> {
    let scene = Scene::new()?;
    let wrapping = Wrapping { tunnel: Tunnel::Ipip, outer: Family::V4, inner: Family::V4 };
    let other = Subnet::SERVICES.host(11);
    let mut packets = Vec::new();
    for (from, source) in [(INSIDER, "insider"), (OUTSIDER, "outsider")] {
        for (to, target) in [(SERVICE, "first"), (other, "second")] {
            let inner = wrapping.datagram(CLIENT, to, &format!("{source} to {target}"));
            packets.push(wrapping.wrap(from, SERVER, &inner)?);
        }
    }
    let after = |args: String| {
        scene.server.run(&format!("turnout backend --interface lan0 {args}"))?;
        scene.delivered(&packets)
    };

    let both = after(format!("--address {} --from {}", other.v4, OUTSIDER.v4))?;
    assert_eq!(both, ["insider to first", "outsider to second"]);
    assert_eq!(after(format!("--address {}", SERVICE.v4))?, ["outsider to second"]);
    assert_eq!(after(format!("--address {} --from ::/0", other.v4))?, [""; 0]);
    Ok(())
}

#[test]
fn gue_packets_that_gro_strung_together_are_dropped() -> Result<()> {
    let scene = Scene::new()?;
    let wrapping = Wrapping { tunnel: Tunnel::Gue, outer: Family::V6, inner: Family::V4 };
    // A shorter one ends the bundle.
    let packets = [proper(wrapping, "first")?, proper(wrapping, "last")?];
    hold_frames_for_gro(&scene.server)?;
    assert_eq!(scene.delivered(&packets)?, ["first", "last"]);

    scene.server.run("ethtool --offload lan0 rx-udp-gro-forwarding on")?;
    wait_until("both are lost", || Ok(scene.delivered(&packets)?.is_empty()))
}

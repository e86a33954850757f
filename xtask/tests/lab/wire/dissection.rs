//! tshark reads all that the balancer sends.

use std::io::ErrorKind;

use anyhow::Result;
use pcap_file::pcap::{PcapPacket, PcapWriter};

use super::*;
use crate::support::shapes::ETHERNET;

const PROTOCOLS: [&str; 5] = ["ip", "tcp", "udp", "icmp", "icmpv6"];

fn dissect(node: &Node, frames: &[Vec<u8>]) -> Result<Vec<Dissected>> {
    let mut file = PcapWriter::new(Vec::new())?;
    for frame in frames {
        file.write_packet(&PcapPacket::new(Duration::ZERO, frame.len() as u32, frame)?)?;
    }
    node.write("/run/lab/capture", file.into_inner())?;
    let checks =
        ["ip", "tcp", "udp"].map(|name| format!("-o {name}.check_checksum:TRUE")).join(" ");
    let sums = PROTOCOLS.map(|name| format!("-e {name}.checksum.status")).join(" ");
    // Payloads are noise, which must not be taken for the protocol that a port is known for.
    let ports = "-d tcp.port==1-65535,data -d udp.port==1-6079,data -d udp.port==6080,ip";
    let lines = node.run(&format!(
        "tshark -n -r /run/lab/capture {checks} {ports} -T fields -e frame.protocols \
         -e _ws.expert.severity {sums}"
    ))?;
    Ok(lines.lines().map(|line| Dissected(line.split('\t').map(Into::into).collect())).collect())
}

/// A frame's protocols, the severities of the remarks on it, and its checksums by [`PROTOCOLS`].
#[derive(Debug)]
struct Dissected(Vec<String>);

impl Dissected {
    fn is_faulty(&self) -> bool {
        const ERROR: &str = "8388608";
        const BAD: char = '0';
        self.0[0].contains("malformed")
            || self.0[1].contains(ERROR)
            || self.0[2..].iter().any(|sums| sums.contains(BAD))
    }

    /// Under GUE, tshark finds IPv6 by way of its reader for IPv4.
    fn protocols(&self) -> String {
        self.0[0].replace("udp:ip:ipv6", "udp:ipv6")
    }

    fn has_good_sum(&self, protocol: usize) -> bool {
        self.0[2 + protocol].contains('1')
    }
}

/// Streams, fragments that fit and that do not, and errors from either end and from the balancer.
fn send_everything(yard: &Yard, mode: Mode) -> Result<()> {
    let ends = yard.ends(mode)?;
    [1, 1300, 4000].into_iter().try_for_each(|length| ends.exchange(length))?;
    yard.transfer(mode, 20_000).both_ways()?;

    // Once connected elsewhere, each socket is a closed port to all others.
    let (Ends { client, server }, closed) = (ends, SERVICE.port(mode.service, 9));
    client.send(b"last")?;
    server.connect(expect(&server, b"last")?)?;
    client.connect(closed)?;
    for socket in [&server, &client, &yard.client.connect_udp(mode.listen())?] {
        socket.send(b"anyone?")?;
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }

    if mode.overhead() > 0 {
        forget_path_mtus(&yard.client)?;
        client.connect(mode.listen())?;
        client.send(&noise(if mode.service == Family::V4 { 1472 } else { 1452 }))?;
        wait_until("it is too big", || Ok(client.take_error()?.is_some()))?;
    }
    forget_path_mtus(&yard.client)
}

#[test]
fn nothing_is_malformed_and_every_checksum_is_right() -> Result<()> {
    let yard = Yard::new()?;
    for node in yard.backends.iter().chain([&yard.client]) {
        node.set_sysctl("ipv4/icmp_ratemask", 0)?;
        node.set_sysctl("ipv6/icmp/ratemask", "\n")?;
    }
    // Or the router would merge segments before the tap hears them.
    yard.router.run("ip link set balancer gro_max_size 1")?;
    let (tap, balancer) = (yard.router.tap("balancer")?, yard.balancer.mac(INTERFACE)?);
    Mode::all().try_for_each(|mode| send_everything(&yard, mode))?;
    for family in Family::BOTH {
        let closed = SERVICE.port(family, 9);
        yard.client.run(&format!("ping -c 1 -w 10 -s 3000 {}", closed.ip()))?;
        assert!(yard.client.curl(&format!("http://{closed}/")).is_err());
    }
    let mut frames = tap.heard()?;
    frames.retain(|frame| frame[6..12] == balancer);

    let dissected = dissect(&yard.client, &frames)?;
    assert_eq!(dissected.len(), frames.len());
    for (frame, reading) in frames.iter().zip(&dissected) {
        assert!(!reading.is_faulty(), "{reading:?}: {frame:02x?}");
    }
    let mut spoilt = Vec::new();
    for outer in ["ip", "ipv6"] {
        for tunnel in ["", ":gre", ":udp"] {
            for (inner, protocol) in
                [("ip:tcp", 1), ("ipv6:tcp", 1), ("ip:icmp", 3), ("ipv6:icmpv6", 4)]
            {
                let stack = format!("eth:ethertype:{outer}{tunnel}:{inner}");
                let is_it = |reading: &Dissected| {
                    reading.protocols().starts_with(&stack) && reading.has_good_sum(protocol)
                };
                let index = dissected.iter().position(is_it).context(stack.clone())?;
                let mut frame = frames[index].clone();
                *frame.last_mut().expect("it has headers") ^= 1;
                spoilt.push(frame);
            }
        }
    }

    // So it has looked into every tunnel, and would have noticed.
    spoilt.push(spoilt[0][..ETHERNET + 30].to_vec());
    let dissected = dissect(&yard.client, &spoilt)?;
    assert_eq!(dissected.iter().filter(|reading| reading.is_faulty()).count(), spoilt.len());
    Ok(())
}

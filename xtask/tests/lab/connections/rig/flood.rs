//! A SYN flood and an ACK flood from made-up sources, which never leave the lab.

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    time::Duration,
};

use anyhow::Result;
use etherparse::PacketBuilder;
use socket2::{Domain, Protocol, Socket, Type};
use xtask::lab::{Addresses, Family, Lab, SERVICE};

use super::{Background, PORT};

/// Set aside for benchmarks by RFC 2544, as a /15, and by RFC 5180, as a /48.
const SOURCES: Addresses =
    Addresses { v4: Ipv4Addr::new(198, 18, 0, 0), v6: Ipv6Addr::new(0x2001, 2, 0, 0, 0, 0, 0, 0) };
/// At most 12,000 packets a second.
const BURST: usize = 60;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Flood {
    socket: Socket,
    family: Family,
    pub packets: usize,
}

impl Flood {
    pub fn start(lab: &Lab, family: Family) -> Result<Background<Self>> {
        let (length, domain) =
            if family == Family::V4 { (15, Domain::IPV4) } else { (48, Domain::IPV6) };
        lab.router.run(&format!("ip route replace blackhole {}/{length}", SOURCES.of(family)))?;
        let whole_packets = Some(Protocol::from(nix::libc::IPPROTO_RAW));
        let client = &lab.client;
        let socket = client.enter(|| Ok(Socket::new(domain, Type::RAW, whole_packets)?))?;
        Ok(Background::start(client, PAUSE, Self { socket, family, packets: 0 }, Self::burst))
    }

    fn burst(&mut self) -> Result<()> {
        for nth in 0..BURST {
            let host = fastrand::u32(..1 << 17);
            let (v4, v6) = (SOURCES.v4.to_bits() | host, SOURCES.v6.to_bits() | u128::from(host));
            let ip = match self.family {
                Family::V4 => PacketBuilder::ipv4(v4.to_be_bytes(), SERVICE.v4.octets(), 64),
                Family::V6 => PacketBuilder::ipv6(v6.to_be_bytes(), SERVICE.v6.octets(), 64),
            };
            let tcp = ip.tcp(fastrand::u16(1024..), PORT, fastrand::u32(..), u16::MAX);
            let mut packet = Vec::new();
            if nth % 2 == 0 { tcp.syn() } else { tcp.ack(fastrand::u32(..)) }
                .write(&mut packet, &[])?;
            self.socket.send_to(&packet, &SERVICE.port(self.family, 0).into())?;
        }
        self.packets += BURST;
        Ok(())
    }
}

//! A SYN flood and an ACK flood from made-up sources, which never leave the lab.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Result;
use etherparse::PacketBuilder;
use socket2::{Domain, Protocol, Socket, Type};
use xtask::lab::{Family, Lab, SERVICE};

use super::{Background, PORT};

/// Set aside for benchmarks by RFC 2544, as a /15.
const SOURCES: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
/// At most 12,000 packets a second.
const BURST: usize = 60;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Flood {
    socket: Socket,
    pub packets: usize,
}

impl Flood {
    pub fn start(lab: &Lab) -> Result<Background<Self>> {
        lab.router.run(&format!("ip route replace blackhole {SOURCES}/15"))?;
        let whole_packets = Some(Protocol::from(nix::libc::IPPROTO_RAW));
        let client = &lab.client;
        let socket = client.enter(|| Ok(Socket::new(Domain::IPV4, Type::RAW, whole_packets)?))?;
        Ok(Background::start(client, PAUSE, Self { socket, packets: 0 }, Self::burst))
    }

    fn burst(&mut self) -> Result<()> {
        for nth in 0..BURST {
            let source = Ipv4Addr::from_bits(SOURCES.to_bits() | fastrand::u32(..1 << 17));
            let ip = PacketBuilder::ipv4(source.octets(), SERVICE.v4.octets(), 64);
            let tcp = ip.tcp(fastrand::u16(1024..), PORT, fastrand::u32(..), u16::MAX);
            let mut packet = Vec::new();
            if nth % 2 == 0 { tcp.syn() } else { tcp.ack(fastrand::u32(..)) }
                .write(&mut packet, &[])?;
            self.socket.send_to(&packet, &SERVICE.port(Family::V4, 0).into())?;
        }
        self.packets += BURST;
        Ok(())
    }
}

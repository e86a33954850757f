//! Flows through NAT, with the test playing both the client and the backend.

mod capacity;
mod icmp;
mod rewrite;
mod states;

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{INTERFACE, MinimalLab, Packet, Subnet, Transport, Turnout};

use super::{Bench, service};
use crate::{nat::site::BACKEND_PORT, support::modes::Mode};

/// The last packet that the client sent, and how it reached the backend.
pub struct Flow {
    pub sent: Packet,
    pub arrived: Packet,
}

fn backend(mode: Mode) -> SocketAddr {
    Subnet::FAR.host(11).port(mode.backends, BACKEND_PORT)
}

/// For TCP and UDP on `listen`, with one backend.
fn nat_service(name: &str, mode: Mode, listen: SocketAddr) -> String {
    let listens = format!("'{listen}', '{listen}/udp'");
    service(name, &listens, mode.forward, &format!("'{}'", backend(mode)))
}

impl Bench {
    fn nat(mode: Mode) -> Result<Self> {
        Self::new(&nat_service("web", mode, mode.web()))
    }

    /// With a flow table of the default size.
    fn roomy(lab: MinimalLab, services: &str) -> Result<Self> {
        let turnout =
            Turnout::started(&lab.balancer, &format!("interface = '{INTERFACE}'\n{services}"))?;
        Ok(Self { program: lab.balancer.attached_program(INTERFACE)?, lab, turnout })
    }

    fn translate(&self, packet: &Packet) -> Result<Packet> {
        self.program.translate(packet)
    }

    /// A TCP handshake, or a datagram, its reply and another.
    pub fn open(&self, first: &Packet) -> Result<Flow> {
        self.complete(&self.translate(first)?)
    }

    /// The same, once the first packet has reached the backend.
    fn complete(&self, first: &Packet) -> Result<Flow> {
        let sent = self.translate(&first.answer())?.answer();
        Ok(Flow { arrived: self.translate(&sent)?, sent })
    }

    fn connect(&self, from: SocketAddr, to: SocketAddr) -> Result<Flow> {
        self.open(&Packet::new(Transport::syn(1000), from, to))
    }

    /// Both directions of `flow` are translated as they were.
    fn assert_alive(&self, flow: &Flow) -> Result<()> {
        assert_eq!(self.translate(&flow.sent)?, flow.arrived);
        assert_eq!(self.translate(&flow.arrived.answer())?, hopped(flow.sent.answer()));
        Ok(())
    }
}

fn hopped(packet: Packet) -> Packet {
    Packet { ttl: packet.ttl - 1, ..packet }
}

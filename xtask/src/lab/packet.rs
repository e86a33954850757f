//! A TCP or UDP packet as a value, for following a flow through NAT. etherparse encodes and
//! decodes it, and so computes every checksum in full.

use std::net::SocketAddr;

use anyhow::{Result, bail, ensure};
use etherparse::{Ethernet2Header, IpSlice, SlicedPacket, TcpHeader, TransportSlice};

use super::frames::addressed;

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub ttl: u8,
    pub transport: Transport,
    pub payload: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Tcp { control: Option<Control>, sequence: u32, ack: Option<u32> },
    Udp { has_checksum: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Control {
    Syn,
    Fin,
    Reset,
}

impl Transport {
    pub const UDP: Self = Self::Udp { has_checksum: true };

    pub fn syn(sequence: u32) -> Self {
        Self::Tcp { control: Some(Control::Syn), sequence, ack: None }
    }
}

impl Packet {
    pub fn new(transport: Transport, from: SocketAddr, to: SocketAddr) -> Self {
        Self { from, to, ttl: 64, transport, payload: Vec::new() }
    }

    pub fn carrying(self, payload: &[u8]) -> Self {
        Self { payload: payload.to_vec(), ..self }
    }

    /// What the receiver sends back. For TCP it acknowledges this packet, and answers a SYN with
    /// its own, at sequence number 0.
    pub fn answer(&self) -> Self {
        let transport = match self.transport {
            Transport::Tcp { control, sequence, ack } => Transport::Tcp {
                control: control.filter(|_| ack.is_none()),
                sequence: ack.unwrap_or(0),
                ack: Some(
                    sequence.wrapping_add(self.payload.len() as u32 + u32::from(control.is_some())),
                ),
            },
            udp => udp,
        };
        Self::new(transport, self.to, self.from)
    }

    pub fn frame(&self) -> Vec<u8> {
        let ip = addressed(self.from.ip(), self.to.ip(), self.ttl);
        let (from, to, mut frame) = (self.from.port(), self.to.port(), Vec::new());
        match self.transport {
            Transport::Tcp { control, sequence, ack } => {
                let mut header = TcpHeader::new(from, to, sequence, 1024);
                (header.ack, header.acknowledgment_number) = (ack.is_some(), ack.unwrap_or(0));
                [header.syn, header.fin, header.rst] =
                    [Control::Syn, Control::Fin, Control::Reset].map(|flag| control == Some(flag));
                ip.tcp_header(header).write(&mut frame, &self.payload)
            }
            Transport::Udp { .. } => ip.udp(from, to).write(&mut frame, &self.payload),
        }
        .expect("the payload fits a packet");
        if self.transport == (Transport::Udp { has_checksum: false }) {
            let end_of_header = frame.len() - self.payload.len();
            frame[end_of_header - 2..end_of_header].fill(0);
        }
        frame
    }

    /// Fails if a length or a checksum is wrong.
    pub fn decode(frame: &[u8]) -> Result<Self> {
        let sliced = SlicedPacket::from_ethernet(frame)?;
        let ip = IpSlice::from_slice(&frame[Ethernet2Header::LEN..])?;
        let ttl = checked_ttl(&ip)?;
        let (from, to, transport, payload) = match &sliced.transport {
            Some(TransportSlice::Tcp(tcp)) => {
                let flags = [
                    (tcp.syn(), Control::Syn),
                    (tcp.fin(), Control::Fin),
                    (tcp.rst(), Control::Reset),
                ];
                let transport = Transport::Tcp {
                    control: flags.into_iter().find_map(|(is_set, flag)| is_set.then_some(flag)),
                    sequence: tcp.sequence_number(),
                    ack: tcp.ack().then(|| tcp.acknowledgment_number()),
                };
                let right = match &ip {
                    IpSlice::Ipv4(ip) => {
                        tcp.calc_checksum_ipv4(ip.header().source(), ip.header().destination())
                    }
                    IpSlice::Ipv6(ip) => {
                        tcp.calc_checksum_ipv6(ip.header().source(), ip.header().destination())
                    }
                }?;
                ensure!(tcp.checksum() == right, "the checksum is not {right:#x}: {frame:02x?}");
                (tcp.source_port(), tcp.destination_port(), transport, tcp.payload())
            }
            Some(TransportSlice::Udp(udp)) => {
                let header = udp.to_header();
                let right = match &ip {
                    IpSlice::Ipv4(_) if header.checksum == 0 => Ok(0),
                    IpSlice::Ipv4(ip) => {
                        header.calc_checksum_ipv4(&ip.header().to_header(), udp.payload())
                    }
                    IpSlice::Ipv6(ip) => {
                        header.calc_checksum_ipv6(&ip.header().to_header(), udp.payload())
                    }
                }?;
                ensure!(header.checksum == right, "the checksum is not {right:#x}: {frame:02x?}");
                let transport = Transport::Udp { has_checksum: right != 0 };
                (header.source_port, header.destination_port, transport, udp.payload())
            }
            other => bail!("neither TCP nor UDP: {other:?}"),
        };
        let (from, to) = ((ip.source_addr(), from).into(), (ip.destination_addr(), to).into());
        Ok(Self { from, to, ttl, transport, payload: payload.to_vec() })
    }
}

/// The TTL or hop limit. Fails if an IPv4 header's checksum is wrong.
fn checked_ttl(ip: &IpSlice) -> Result<u8> {
    match ip {
        IpSlice::Ipv4(ip) => {
            let header = ip.header().to_header();
            ensure!(header.header_checksum == header.calc_header_checksum(), "bad sum: {header:?}");
            Ok(header.time_to_live)
        }
        IpSlice::Ipv6(ip) => Ok(ip.header().hop_limit()),
    }
}

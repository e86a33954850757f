//! Sends finished IP packets through the kernel's routing.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use etherparse::IpSlice;
use nix::sys::socket::{setsockopt, sockopt::SndBufForce};
use socket2::{Domain, Protocol, Socket, Type};

/// Packets that wait for a next hop that never answers count against this.
const SEND_BUFFER: usize = 8 << 20;

pub struct RawSender {
    v4: Socket,
    /// A host may have no IPv6.
    v6: Option<Socket>,
}

impl RawSender {
    pub fn open() -> Result<Self> {
        let open = |domain| {
            let socket = Socket::new(
                domain,
                Type::RAW.nonblocking(),
                Some(Protocol::from(libc::IPPROTO_RAW)),
            )?;
            setsockopt(&socket, SndBufForce, &SEND_BUFFER)?;
            std::io::Result::Ok(socket)
        };
        Ok(Self {
            v4: open(Domain::IPV4).context("cannot open a raw socket")?,
            v6: open(Domain::IPV6).ok(),
        })
    }

    /// Like any router, it may lose the packet.
    pub fn send(&self, packet: &[u8]) {
        let Ok(ip) = IpSlice::from_slice(packet) else { return };
        // The kernel would count Ethernet's padding as payload.
        let packet = &packet[..ip.header().header_len() + ip.payload().payload.len()];
        let to = SocketAddr::new(ip.destination_addr(), 0);
        let socket = if to.is_ipv4() { Some(&self.v4) } else { self.v6.as_ref() };
        if let Some(Err(error)) = socket.map(|socket| socket.send_to(packet, &to.into())) {
            tracing::debug!("cannot send to {}: {error}", to.ip());
        }
    }
}

//! Sends finished IP packets through the kernel's routing, and finished frames out of a device.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use etherparse::IpSlice;
use nix::sys::socket::{setsockopt, sockopt::SndBufForce};
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, Socket, Type};

/// Packets that wait for a next hop that never answers count against this.
const SEND_BUFFER: usize = 8 << 20;

pub struct RawSender {
    v4: Socket,
    /// A host may have no IPv6.
    v6: Option<Socket>,
}

impl RawSender {
    pub fn open() -> Result<Self> {
        let open = |domain| open(domain, Some(Protocol::from(libc::IPPROTO_RAW)));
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

pub struct FrameSender(Socket);

impl FrameSender {
    pub fn open() -> Result<Self> {
        // Without a protocol, it receives nothing.
        open(Domain::PACKET, None).map(Self).context("cannot open a packet socket")
    }

    /// It may lose the frame.
    pub fn send(&self, device: u32, frame: &[u8]) {
        if let Err(error) = self.0.send_to(frame, &device_address(device)) {
            tracing::debug!("cannot send a frame on interface {device}: {error}");
        }
    }
}

#[allow(unsafe_code, reason = "neither socket2 nor nix can make a packet socket's address")]
fn device_address(device: u32) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: the storage suits any kind of address, and is given out as the kind that it holds.
    unsafe {
        let address = storage.view_as::<libc::sockaddr_ll>();
        (address.sll_family, address.sll_ifindex) = (libc::AF_PACKET as u16, device as i32);
        SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as u32)
    }
}

fn open(domain: Domain, protocol: Option<Protocol>) -> std::io::Result<Socket> {
    let socket = Socket::new(domain, Type::RAW.nonblocking(), protocol)?;
    setsockopt(&socket, SndBufForce, &SEND_BUFFER)?;
    Ok(socket)
}

//! Sending and hearing whole frames on a node's device.

use std::{
    io::{ErrorKind, Read},
    os::fd::AsRawFd,
};

use anyhow::{Context, Result};
use nix::{
    ifaddrs::getifaddrs,
    libc::ETH_P_ALL,
    sys::socket::{bind, setsockopt, sockopt::RcvBufForce},
};
use socket2::{Domain, Protocol, Socket, Type};

use super::Node;

/// Holds all that a test sends before it looks.
const BUFFER: usize = 64 << 20;

pub struct Tap(Socket);

impl Node {
    /// Hears what the device sends and receives from now on, but not what its XDP program takes.
    pub fn tap(&self, device: &str) -> Result<Tap> {
        self.enter(|| {
            let link = getifaddrs()?
                .filter(|entry| entry.interface_name == device)
                .find_map(|entry| entry.address?.as_link_addr().copied())
                .with_context(|| format!("{} has no {device}", self.name))?;
            let everything = Protocol::from(i32::from((ETH_P_ALL as u16).to_be()));
            let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(everything))?;
            bind(socket.as_raw_fd(), &link)?;
            setsockopt(&socket, RcvBufForce, &BUFFER)?;
            Ok(Tap(socket))
        })
    }
}

impl Tap {
    /// Sends a frame, with `to` in place of its destination.
    pub fn send(&self, to: [u8; 6], frame: &[u8]) -> Result<()> {
        self.0.send(&[&to, &frame[to.len()..]].concat())?;
        Ok(())
    }

    /// Since the last call.
    pub fn heard(&self) -> Result<Vec<Vec<u8>>> {
        let (mut frames, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
        loop {
            match (&self.0).read(&mut buffer) {
                Ok(length) => frames.push(buffer[..length].to_vec()),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(frames),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

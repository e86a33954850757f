//! The link between a balancer and its gateway, for timing more than the program alone.

use std::net::UdpSocket;

use anyhow::Result;
use nix::sys::socket::{setsockopt, sockopt::UdpGsoSegment};
use xtask::lab::{Family, INTERFACE, MinimalLab};

use crate::source::TEMPLATE;

/// What a driver hands over at a time.
const BATCH: usize = 64;
/// Fills a frame of the template's length.
const PAYLOAD: usize = TEMPLATE - 14 - 20 - 8;

pub struct Wire {
    /// How a frame to the balancer begins.
    pub macs: [u8; 12],
    socket: UdpSocket,
}

impl Wire {
    pub fn of(MinimalLab { balancer, gateway }: &MinimalLab) -> Result<Self> {
        let (near, far) = (balancer.mac(INTERFACE)?, gateway.mac(INTERFACE)?);
        let (address, mac) = (gateway.address.v4, far.map(|byte| format!("{byte:02x}")).join(":"));
        balancer.run(&format!("ip neighbour replace {address} dev {INTERFACE} lladdr {mac}"))?;
        // Before Linux 6.11, a socket can send a batch only with checksum offload.
        balancer.run(&format!("ethtool --offload {INTERFACE} tx on tx-udp-segmentation off"))?;
        let socket = balancer.connect_udp(gateway.address.port(Family::V4, 9))?;
        setsockopt(&socket, UdpGsoSegment, &(PAYLOAD as i32))?;
        Ok(Self { macs: bytemuck::cast([near, far]), socket })
    }

    /// Sends the gateway a batch of datagrams to turn into segments. Those go round as raw frames,
    /// as from a driver, and the calling CPU does all the work that follows.
    pub fn prompt(&self) -> Result<()> {
        self.socket.send(&[0; BATCH * PAYLOAD])?;
        Ok(())
    }
}

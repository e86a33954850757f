//! The `udp` check: an empty datagram that must not be refused.

use std::{io, net::SocketAddr, time::Duration};

use lb_common::probe::Carrier;
use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, Socket, Type};
use tokio::{
    net::UdpSocket,
    time::{self, Instant},
};

use super::{failure::Failure, target::Target};

/// Linux sends a peer one ICMP error a second, so a closed port is silent in between.
const SILENCE_AFTER_REFUSAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct UdpProbe {
    last_refusal: Option<Instant>,
}

impl UdpProbe {
    pub async fn probe(&mut self, target: Target, timeout: Duration) -> Result<(), Failure> {
        let socket = connect(target)?;
        let recently_refused =
            self.last_refusal.is_some_and(|refusal| refusal.elapsed() < SILENCE_AFTER_REFUSAL);
        socket.send(&[]).await?;
        match time::timeout(timeout, socket.recv(&mut [0])).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) => {
                self.last_refusal = Some(Instant::now());
                Err(error.into())
            }
            Err(_) if recently_refused => Err(Failure::Inconclusive),
            Err(_) => Ok(()),
        }
    }
}

pub fn connect(target: Target) -> io::Result<UdpSocket> {
    let address = target.address();
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    // Without this, Linux reports a closed port but not an unreachable host or network.
    match address {
        SocketAddr::V4(_) => setsockopt(&socket, sockopt::Ipv4RecvErr, &true),
        SocketAddr::V6(_) => setsockopt(&socket, sockopt::Ipv6RecvErr, &true),
    }?;
    target.prepare(&socket, Carrier::Udp)?;
    socket.connect(&address.into())?;
    UdpSocket::from_std(socket.into())
}

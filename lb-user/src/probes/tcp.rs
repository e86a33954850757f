//! The `tcp` check, and the connections that other checks use.

use std::{io::ErrorKind, time::Duration};

use lb_common::probe::Carrier;
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};

use super::{
    failure::{Failure, within},
    target::Target,
    udp,
};

pub async fn probe(target: Target, timeout: Duration) -> Result<(), Failure> {
    within(timeout, open(target, false)).await.map(drop)
}

/// For a check that speaks first.
pub async fn connect(target: Target) -> Result<TcpStream, Failure> {
    open(target, true).await
}

async fn open(target: Target, speaks: bool) -> Result<TcpStream, Failure> {
    let address = target.address();
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Closing then sends a reset, and leaves no port in TIME_WAIT for a minute.
    SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
    if speaks {
        // The handshake's last ACK then goes with the request.
        SockRef::from(&socket).set_tcp_quickack(false)?;
    }
    target.prepare(&SockRef::from(&socket), Carrier::Tcp)?;
    match socket.connect(address).await {
        // Either the ports have run out, or there is no source address, as with IPv6 disabled.
        // Only the second also stops a UDP socket from connecting.
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
            udp::connect(address.into())?;
            Err(Failure::Inconclusive)
        }
        result => Ok(result?),
    }
}

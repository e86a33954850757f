//! The `tcp` check, and the connections that other checks use.

use std::{io::ErrorKind, time::Duration};

use lb_common::probe::Carrier;
use socket2::{Domain, Socket, Type};
use tokio::{io::Interest, net::TcpStream};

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
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    // Closing then sends a reset, and leaves no port in TIME_WAIT for a minute.
    socket.set_linger(Some(Duration::ZERO))?;
    if speaks {
        // The handshake's last ACK then goes with the request.
        socket.set_tcp_quickack(false)?;
    }
    target.prepare(&socket, Carrier::Tcp)?;
    match socket.connect(&address.into()) {
        // Either the ports have run out, or there is no source address, as with IPv6 disabled.
        // Only the second also stops a UDP socket from connecting.
        Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
            udp::connect(address.into())?;
            return Err(Failure::Inconclusive);
        }
        Err(error) if error.raw_os_error() == Some(libc::EINPROGRESS) => {}
        begun => begun?,
    }
    let stream = TcpStream::from_std(socket.into())?;
    // A failure hangs up. tokio's own `connect` would spend a system call on each success too.
    if stream.ready(Interest::WRITABLE).await?.is_write_closed()
        && let Some(error) = stream.take_error()?
    {
        return Err(error.into());
    }
    Ok(stream)
}

//! A listening socket that is opened while the one that it replaces still listens.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::fd::AsFd,
};

use socket2::{Domain, SockRef, Socket, Type};

const BACKLOG: i32 = 1024;

/// The `old` one may be in the way, as when `0.0.0.0` gives way to one address. The two may share
/// a port only while the new one binds.
pub fn listen(address: SocketAddr, old: Option<&impl AsFd>) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    let has_its_port = |old: &SockRef| {
        old.local_addr()
            .is_ok_and(|it| it.as_socket().is_some_and(|it| it.port() == address.port()))
    };
    let rival = old.map(SockRef::from).filter(has_its_port);
    let share = |is_shared| {
        rival.as_ref().map_or(Ok(()), |rival| {
            rival.set_reuse_port(is_shared)?;
            socket.set_reuse_port(is_shared)
        })
    };
    share(true)?;
    let listening = socket.bind(&address.into()).and_then(|()| socket.listen(BACKLOG));
    share(false).and(listening)?;
    Ok(socket.into())
}

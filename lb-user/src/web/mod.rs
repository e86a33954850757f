//! The `http` listener. It only reads: nothing that it is asked can change the balancer.

mod assets;
mod connections;
mod routes;

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::Result;
use lb_core::config::{At, Config, ConfigError};
use routes::Routes;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::TcpListener;
use tracing::info;

use crate::{controller::Handle, runtime::task::Task};

const BACKLOG: i32 = 1024;

/// Follows the `http` key. A change takes two steps, so that a reload is all or nothing.
#[derive(Default)]
pub struct Web {
    serving: Option<(Bound, Task)>,
}

#[derive(Clone)]
pub struct Bound {
    address: SocketAddr,
    listener: Arc<TcpListener>,
}

impl Web {
    /// The socket that `config` needs. Dropping it leaves all as it was.
    pub fn prepare(&self, config: &Config) -> Result<Option<Bound>> {
        let old = self.serving.as_ref().map(|(bound, _)| bound);
        let Some(At { value: address, location }) = &config.http else { return Ok(None) };
        if let Some(same) = old.filter(|old| old.address == *address) {
            return Ok(Some(same.clone()));
        }
        let rival = old.filter(|old| old.address.port() == address.port());
        let listener = listen(*address, rival).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    "choose another port, or stop what `ss -ltnp` shows there"
                }
                _ => "write an address that this host holds",
            };
            ConfigError::at(location, format!("http cannot listen on {address}: {error}; {remedy}"))
        })?;
        Ok(Some(Bound { address: *address, listener: Arc::new(listener) }))
    }

    /// The configuration that `next` was prepared for is in force.
    pub fn serve(&mut self, next: Option<Bound>, controller: &Handle) {
        let address = |bound: &Bound| bound.address;
        if next.as_ref().map(address) == self.serving.as_ref().map(|(bound, _)| address(bound)) {
            return;
        }
        self.serving = next.map(|bound| {
            info!("the status page and metrics are at http://{}/", bound.address);
            let routes = Arc::new(Routes::new(controller.clone()));
            (bound.clone(), Task::spawn(connections::accept(bound.listener, routes)))
        });
    }
}

/// The `rival` has the same port, as when `0.0.0.0` gives way to one address. The two may share
/// it only while the new one binds.
fn listen(address: SocketAddr, rival: Option<&Bound>) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    let share = |is_shared| {
        rival.map_or(Ok(()), |rival| {
            SockRef::from(&*rival.listener).set_reuse_port(is_shared)?;
            socket.set_reuse_port(is_shared)
        })
    };
    share(true)?;
    let listening = socket.bind(&address.into()).and_then(|()| socket.listen(BACKLOG));
    share(false).and(listening)?;
    TcpListener::from_std(socket.into())
}

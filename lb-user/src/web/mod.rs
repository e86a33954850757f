//! The `http` listener. It only reads: nothing that it is asked can change the balancer.

mod assets;
mod connections;
mod routes;

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::Result;
use lb_core::config::{At, Config, ConfigError};
use routes::Routes;
use tokio::net::TcpListener;
use tracing::info;

use crate::{
    controller::Handle,
    runtime::{listen, task::Task},
};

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
        let listener = listen(*address, old.map(|old| &old.listener));
        let listener = listener.and_then(TcpListener::from_std).map_err(|error| {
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

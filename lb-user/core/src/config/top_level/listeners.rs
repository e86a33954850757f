//! The controller's own sockets, which a service on the same address and port would hide.

use std::{net::SocketAddr, sync::Arc};

use crate::config::{Config, ConfigError, Listen, Location, Protocol, Result, ServiceConfig};

impl Config {
    /// This host's own settings, with services from its file or from its cluster.
    pub fn with_services(&self, services: Vec<Arc<ServiceConfig>>) -> Result<Self> {
        let config = Self { services, ..self.clone() };
        let sync = config.sync.as_ref().map(|sync| &sync.listen);
        for (key, listener) in [("http", config.http.as_ref()), ("[sync]", sync)] {
            if let Some(listener) = listener {
                config.refuse_to_hide(key, listener.value, &listener.location)?;
            }
        }
        Ok(config)
    }

    pub(crate) fn refuse_to_hide(
        &self,
        key: &str,
        socket: SocketAddr,
        at: &Location,
    ) -> Result<()> {
        let takes_it = |listen: &Listen| {
            (listen.address, listen.protocol) == (socket.ip(), Protocol::Tcp)
                && listen.ports().contains(&socket.port())
        };
        match self.services.iter().find(|service| service.listens.iter().any(|it| takes_it(it))) {
            None => Ok(()),
            Some(service) => Err(ConfigError::at(
                at,
                format!(
                    "{key} would never be reached at {socket}, since service {:?} listens there; \
                     choose another port",
                    service.name
                ),
            )),
        }
    }
}

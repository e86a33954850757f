//! The address that this balancer gives its `[sync]` peers.

use std::net::{IpAddr, SocketAddr};

use super::Network;
use crate::config::{Config, can_be_backend};

impl Network {
    /// If it listens on every address, that is the first of its interfaces' that is no service's,
    /// since those may move.
    pub fn sync_address(&self, config: &Config) -> Option<SocketAddr> {
        let listen = *config.sync.as_ref()?.listen;
        if !listen.ip().is_unspecified() {
            return Some(listen);
        }
        let floats = |address: &IpAddr| {
            config.services.iter().any(|service| {
                service.listens.iter().any(|it| it.address == *address)
                    || service.sources.iter().any(|it| it.contains(address))
            })
        };
        let links = config.interfaces.iter().filter_map(|name| self.link_named(name));
        let addresses = links.flat_map(|(_, link)| self.addresses_on(link));
        let usable = addresses.filter(|it| it.is_ipv4() == listen.is_ipv4() && can_be_backend(*it));
        Some((usable.min_by_key(floats)?, listen.port()).into())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::example::*;
    use crate::config::{At, Location, SyncConfig, SyncKey};

    #[test]
    fn a_service_may_not_take_the_only_way_to_a_wildcard() {
        let check = |listen: &str| {
            let service = format!(
                "[service.web]\nlisten = '{listen}'\nforward = 'l2'\nbackends = '10.0.1.11'"
            );
            let mut config = config("'lan0'", &service);
            let location = Location { file: Path::new("own.toml").into(), line: 3 };
            let listen = At { value: "0.0.0.0:7400".parse().unwrap(), location };
            config.sync = Some(SyncConfig { listen, key: SyncKey::of(b""), peers: Vec::new() });
            host().check_host(&config).map_err(|error| error.to_string())
        };
        assert_eq!([check("10.0.1.80:7000-8000"), check("10.0.1.2:7400/udp")], [Ok(()), Ok(())]);
        let error = check("10.0.1.2:7000-8000").unwrap_err();
        assert!(
            error.starts_with("own.toml:3: [sync] would never be reached at 10.0.1.2:7400"),
            "{error}"
        );
    }
}

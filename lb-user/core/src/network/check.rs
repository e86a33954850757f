//! Refuses a configuration that does not fit this host.

use super::{
    Kind, Link, Network, NoPath,
    way_back::{FEWEST_PORTS, source_ports},
};
use crate::config::{At, Config, ConfigError, Forward, Listen};

impl Network {
    /// Refuses what this host cannot serve, whatever its backends.
    pub fn check_host(&self, config: &Config) -> Result<(), ConfigError> {
        self.check_interfaces_and_listens(config)?;
        if let Some((sync, address)) = config.sync.as_ref().zip(self.sync_address(config)) {
            config.refuse_to_hide("[sync]", address, &sync.listen.location)?;
        }
        let Some(service) = config.services.iter().find(|s| s.forward == Forward::FullNat) else {
            return Ok(());
        };
        match (source_ports(config, self).len(), &self.ephemeral_ports) {
            (left @ ..FEWEST_PORTS, Some(ephemeral)) => Err(ConfigError::at(
                &service.listens[0].location,
                format!(
                    "service {:?}: full-nat needs {FEWEST_PORTS} source ports, but only {left} are \
                     left beside the listens and net.ipv4.ip_local_port_range, which is {}-{}; run \
                     `sysctl -w net.ipv4.ip_local_port_range='32768 60999'`, or listen on fewer \
                     ports of the addresses that it sends from",
                    service.name,
                    ephemeral.start(),
                    ephemeral.end()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Refuses interfaces that this host lacks, and listens that would take it over.
    fn check_interfaces_and_listens(&self, config: &Config) -> Result<(), ConfigError> {
        for name in &config.interfaces {
            let problem = match self.link_named(name) {
                Some((_, link)) if link.mac.is_some() => {
                    self.check_is_no_port(name, link)?;
                    continue;
                }
                Some(_) => "is not an Ethernet device",
                None => "does not exist",
            };
            let ethernet = self.links.values().filter(|link| link.mac.is_some());
            let known = crate::text::list(ethernet.map(|link| link.name.as_str()));
            let message = format!("interface {:?} {problem}; this host has: {known}", name.value);
            return Err(ConfigError::at(&name.location, message));
        }
        let mut listens = config.services.iter().flat_map(|service| &service.listens);
        match listens.find(|listen| {
            listen.ports() == Listen::ALL_PORTS && self.own_addresses.contains(&listen.address)
        }) {
            None => Ok(()),
            Some(listen) => Err(ConfigError::at(
                &listen.location,
                format!(
                    "\"{}\" would take every port of this host's own address, SSH and health \
                     checks included; list the ports, or use an address that is routed here",
                    listen.value
                ),
            )),
        }
    }

    /// Addresses and routes belong to a port's master, so nothing could be sent by the port.
    fn check_is_no_port(&self, name: &At<String>, link: &Link) -> Result<(), ConfigError> {
        let (kind, master) = match link.master.and_then(|master| self.links.get(&master)) {
            Some(Link { kind: Kind::Bond, name, .. }) => ("bond", name),
            Some(Link { kind: Kind::Bridge, name, .. }) => ("bridge", name),
            _ => return Ok(()),
        };
        let message = format!(
            "interface {:?} is a port of the {kind} {master}; name {master:?}, or a VLAN on it",
            name.value
        );
        Err(ConfigError::at(&name.location, message))
    }

    /// Refuses backends that no change of health could make reachable, and addresses whose use
    /// would cut one off.
    pub fn check_backends(&self, config: &Config) -> Result<(), ConfigError> {
        self.check_owned(config)?;
        for service in &config.services {
            // One that was found is only down, with the reason.
            for backend in service.backends.iter().filter(|backend| backend.origin.is_none()) {
                let Err(why) = self.next_hop(backend.address, service.forward, &config.interfaces)
                else {
                    continue;
                };
                let remedy = match (&why, service.forward) {
                    (NoPath::Local, _) => "run the backend on another host or in a namespace",
                    (NoPath::OtherInterface(_), _) => "add that interface, or change the route",
                    (NoPath::OffLink(_) | NoPath::Unroutable, Forward::L2) => {
                        "forward = \"l2\" reaches only backends on the link, so use \"ipip\""
                    }
                    _ => continue,
                };
                let message = format!("backend {}: {why}; {remedy}", backend.address);
                return Err(ConfigError::at(&backend.location, message));
            }
        }
        Ok(())
    }
}

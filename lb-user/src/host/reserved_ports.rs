//! Keeps the host's own connections off the ports that services listen on. Replies to a
//! connection or a check that drew such a port would be taken for clients' packets.

use std::{
    fs::{self, File},
    io::{self, Read},
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use lb_core::{
    config::{Config, ConfigError},
    network::{
        Network,
        port_list::{self, Ports},
    },
};
use tracing::error;

use crate::instance::{Instance, state_file};

/// Both cover IPv6 too.
const EPHEMERAL: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const RESERVED: &str = "/proc/sys/net/ipv4/ip_local_reserved_ports";
const RECORD: &str = "reserved-ports";
const FEWEST_EPHEMERAL: usize = 1024;

/// An instance's part of `ip_local_reserved_ports`. A record in its run folder tells that from
/// the administrator's, and like the setting it lasts until a reboot.
#[derive(Clone)]
pub struct ReservedPorts {
    record: PathBuf,
}

impl ReservedPorts {
    pub fn of(instance: &Instance) -> Self {
        Self { record: instance.run_dir().join(RECORD) }
    }

    /// Runs `switch`, which puts `config` in force, with the ports of both configurations
    /// reserved. Afterwards only those of the one in force are.
    pub fn around<T>(
        &self,
        config: &Config,
        network: &Network,
        switch: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (before, wanted) = (read_ports(&self.record)?, self.wanted(config, network)?);
        let switched = self.hold(&(&before | &wanted)).and_then(|()| switch());
        if let Err(error) = self.hold(if switched.is_ok() { &wanted } else { &before }) {
            error!("{error:#}");
        }
        switched
    }

    /// For when the host may have gained or lost a service's address.
    pub fn keep_up(&self, config: &Config, network: &Network) {
        if let Err(error) = self.wanted(config, network).and_then(|ports| self.hold(&ports)) {
            error!("{error:#}");
        }
    }

    pub fn release(&self) -> Result<()> {
        self.hold(&Ports::new())
    }

    fn wanted(&self, config: &Config, network: &Network) -> Result<Ports> {
        let ephemeral = ephemeral_range()?;
        let (first, last) = (*ephemeral.start(), *ephemeral.end());
        let mut taken = &read_ports(RESERVED.as_ref())? - &read_ports(&self.record)?;
        taken.retain(|port| ephemeral.contains(port));

        let mut wanted = Ports::new();
        let listens = config.services.iter().flat_map(|service| &service.listens);
        for listen in listens.filter(|listen| network.own_addresses.contains(&listen.address)) {
            let ports = listen.first_port.max(first)..=listen.last_port.min(last);
            let taken_before = taken.len();
            wanted.extend(ports.clone());
            taken.extend(ports);
            let left = ephemeral.len() - taken.len();
            if taken.len() > taken_before && left < FEWEST_EPHEMERAL {
                let message = format!(
                    "listen \"{}\" leaves this host {left} of its ports {first}-{last} for its \
                     own connections, and it needs {FEWEST_EPHEMERAL}; listen on fewer ports, \
                     move net.ipv4.ip_local_port_range, or use an address that is routed here",
                    listen.value
                );
                return Err(ConfigError::at(&listen.location, message).into());
            }
        }
        Ok(wanted)
    }

    /// Makes `wanted` this instance's part.
    fn hold(&self, wanted: &Ports) -> Result<()> {
        let recorded = read_ports(&self.record)?;
        if recorded.is_empty() && wanted.is_empty() {
            return Ok(());
        }
        let (current, of_others) = (read_ports(RESERVED.as_ref())?, self.of_other_instances()?);
        let of_administrator = &(&current - &recorded) - &of_others;
        let own = wanted - &of_administrator;
        let next = &(&current - &(&recorded - &of_others)) | &own;

        // Recorded first and forgotten last, so that no crash leaves a port without an owner.
        if !own.is_subset(&recorded) {
            self.record(&(&recorded | &own))?;
        }
        if next != current {
            let list = port_list::format(&next);
            fs::write(RESERVED, format!("{list}\n")).with_context(|| {
                format!("cannot write {list:?} to {RESERVED} (in a container, set it from outside)")
            })?;
        }
        if !recorded.is_subset(&own) {
            self.record(&own)?;
        }
        Ok(())
    }

    fn record(&self, ports: &Ports) -> Result<()> {
        let written = if ports.is_empty() {
            state_file::remove(&self.record)
        } else {
            state_file::write(&self.record, port_list::format(ports).as_bytes())
        };
        written.with_context(|| format!("cannot update {}", self.record.display()))
    }

    /// Instances may listen on one port of different addresses.
    fn of_other_instances(&self) -> Result<Ports> {
        let instances = self.record.ancestors().nth(2).expect("a run folder has a parent");
        let mut ports = Ports::new();
        for folder in fs::read_dir(instances)? {
            let record = folder?.path().join(RECORD);
            if record != self.record && record.exists() {
                ports.append(&mut read_ports(&record)?);
            }
        }
        Ok(ports)
    }
}

/// The ports that the host picks from for its own connections.
pub fn ephemeral_range() -> Result<RangeInclusive<u16>> {
    let text = read_at_once(EPHEMERAL.as_ref())?;
    let range = || {
        let (first, last) = text.trim().split_once(char::is_whitespace)?;
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    range().with_context(|| format!("{EPHEMERAL} holds no range"))
}

fn read_ports(path: &Path) -> Result<Ports> {
    port_list::parse(&read_at_once(path)?)
        .with_context(|| format!("{} holds no list of ports", path.display()))
}

/// The kernel answers only the first read of a list. A missing file is an empty one.
fn read_at_once(path: &Path) -> Result<String> {
    let mut bytes = vec![0; "65535,".len() << 16];
    let length = match File::open(path).and_then(|mut file| file.read(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    Ok(String::from_utf8_lossy(&bytes[..length]).into_owned())
}

//! What earlier runs changed, so that exactly that can be undone. It lies under `/run`, and so
//! ends at a reboot as the changes do.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    net::IpAddr,
    ops::{Deref, DerefMut},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::sysctl::Change;
use crate::{
    host::namespace,
    instance::{create_private_dir, state_file},
};

/// Service addresses, each with the sources whose tunnels to it are unwrapped.
pub type Held = BTreeMap<IpAddr, BTreeSet<IpNet>>;

/// One network namespace's changes.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// Those on `lo` that were not there before. Several interfaces may hold each.
    pub added_addresses: BTreeSet<IpAddr>,
    /// Those that have been given a blackhole route.
    pub dead_ends: BTreeSet<IpAddr>,
    pub interfaces: BTreeMap<String, InterfaceRecord>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct InterfaceRecord {
    pub held: Held,
    pub device: DeviceChanges,
}

/// The changes that vanish with the device.
#[derive(Default, Serialize, Deserialize)]
pub struct DeviceChanges {
    /// Tells the device from a later one of the same name.
    pub index: Option<u32>,
    pub sysctls: BTreeMap<String, Change>,
    pub added_qdisc: bool,
    pub added_filters: bool,
}

impl Record {
    pub fn held(&self, interface: &str) -> Held {
        self.interfaces.get(interface).map(|record| record.held.clone()).unwrap_or_default()
    }

    pub fn interface(&mut self, name: &str) -> &mut InterfaceRecord {
        self.interfaces.entry(name.into()).or_default()
    }

    pub fn unheld(&self, addresses: &BTreeSet<IpAddr>) -> Vec<IpAddr> {
        let is_held = |address| self.interfaces.values().any(|it| it.held.contains_key(address));
        addresses.iter().filter(|address| !is_held(address)).copied().collect()
    }
}

/// This network namespace's record, locked against other runs.
pub struct RecordFile {
    record: Record,
    path: PathBuf,
    _lock: File,
}

impl RecordFile {
    pub fn open(run_dir: &Path) -> Result<Self> {
        let folder = run_dir.join("backend");
        let lock = lock(&folder).with_context(|| format!("cannot use {}", folder.display()))?;
        // Network namespaces may share /run.
        let cookie = namespace::cookie()
            .context("cannot identify the network namespace: Turnout needs Linux 6.1 or later")?;
        let path = folder.join(format!("{cookie}.json"));
        let record =
            state_file::read_json(&path).map(Option::unwrap_or_default).with_context(|| {
                format!(
                    "cannot read {}: delete it to forget what earlier runs changed",
                    path.display()
                )
            })?;
        Ok(Self { record, path, _lock: lock })
    }

    pub fn save(&self) -> Result<()> {
        self.write().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn write(&self) -> io::Result<()> {
        if self.interfaces.is_empty()
            && self.added_addresses.is_empty()
            && self.dead_ends.is_empty()
        {
            return state_file::remove(&self.path);
        }
        state_file::write_json(&self.path, &self.record)
    }
}

impl Deref for RecordFile {
    type Target = Record;

    fn deref(&self) -> &Record {
        &self.record
    }
}

impl DerefMut for RecordFile {
    fn deref_mut(&mut self) -> &mut Record {
        &mut self.record
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    create_private_dir(folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

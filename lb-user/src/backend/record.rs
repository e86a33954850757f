//! What earlier runs changed, so that exactly that can be undone. It lies under `/run`, and so
//! ends at a reboot as the changes do.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    net::IpAddr,
    ops::{Deref, DerefMut},
    os::{
        fd::AsRawFd,
        unix::{fs::DirBuilderExt, net::UnixDatagram},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::sysctl::Change;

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
        let cookie = namespace_cookie()
            .context("cannot identify the network namespace: Turnout needs Linux 6.1 or later")?;
        let path = folder.join(format!("{cookie}.json"));
        let record = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Record::default()),
            text => text.and_then(|text| Ok(serde_json::from_slice(&text)?)),
        };
        let record = record.with_context(|| {
            format!("cannot read {}: delete it to forget what earlier runs changed", path.display())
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
            return if self.path.exists() { fs::remove_file(&self.path) } else { Ok(()) };
        }
        let mut file = tempfile::NamedTempFile::new_in(self.path.with_file_name(""))?;
        serde_json::to_writer_pretty(&mut file, &self.record)?;
        file.persist(&self.path)?;
        Ok(())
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
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

/// Unlike a namespace's inode number, its cookie is never reused.
#[allow(unsafe_code, reason = "neither nix nor socket2 has SO_NETNS_COOKIE")]
fn namespace_cookie() -> io::Result<u64> {
    let socket = UnixDatagram::unbound()?;
    let mut cookie = 0_u64;
    let mut length = size_of_val(&cookie) as libc::socklen_t;
    // SAFETY: the socket is open, and the kernel writes at most `length` bytes to `cookie`.
    let result = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_NETNS_COOKIE,
            (&raw mut cookie).cast(),
            &raw mut length,
        )
    };
    if result == 0 { Ok(cookie) } else { Err(io::Error::last_os_error()) }
}

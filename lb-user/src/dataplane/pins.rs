//! An instance's folder in the BPF file system, which keeps its forwarding alive:
//!
//! ```text
//! link-NAMESPACE-INTERFACE-MODE     one for each interface
//! maps-SERIAL/image, counters, ...  one set, and a second while a switch is under way
//! maps-SERIAL/program-ID            the program that reads them
//! ```

use std::{
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::{
    mount::{MsFlags, mount, umount},
    sys::statfs::{BPF_FS_MAGIC, statfs},
};
use serde::{Deserialize, Serialize};

use super::link::{Mode, XdpLink};
use crate::instance::{self, Instance, create_private_dir};

const ROOT: &str = "/sys/fs/bpf";
/// Marks a file system that Turnout mounted, and so may unmount.
const OUR_SOURCE: &str = "turnout";

#[derive(Clone)]
pub struct Pins(PathBuf);

#[derive(Default)]
pub struct Listing {
    pub links: Vec<LinkPin>,
    /// Oldest first.
    pub map_sets: Vec<MapSetDir>,
}

pub struct LinkPin {
    pub path: PathBuf,
    pub mode: Mode,
    namespace: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MapSetDir {
    serial: u64,
    path: PathBuf,
}

impl Pins {
    pub fn of(instance: &Instance) -> Self {
        Self(instance.under(ROOT))
    }

    pub fn dir(&self) -> &Path {
        &self.0
    }

    /// Makes the folder, and mounts a BPF file system for it if there is none.
    pub fn create(&self) -> Result<()> {
        let _others_wait = lock_mount()?;
        if statfs(ROOT).with_context(|| format!("this kernel has no {ROOT}"))?.filesystem_type()
            != BPF_FS_MAGIC
        {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
            mount(Some(OUR_SOURCE), ROOT, Some("bpf"), flags, Some("mode=0700"))
                .with_context(|| format!("cannot mount a BPF file system on {ROOT}"))?;
        }
        create_private_dir(&self.0).with_context(|| format!("cannot create {}", self.0.display()))
    }

    /// Ends forwarding, and removes the folder with whatever is in it.
    pub fn remove(&self) -> Result<()> {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if let Ok(link) = XdpLink::open(&entry.path())
                && link.info().is_ok()
            {
                link.detach()
                    .with_context(|| format!("cannot detach {}", entry.path().display()))?;
            }
        }
        let _others_wait = lock_mount()?;
        instance::remove_all(&self.0)?;
        unmount_if_ours_and_unused().with_context(|| format!("cannot unmount {ROOT}"))
    }

    pub fn is_empty(&self) -> bool {
        fs::read_dir(&self.0).into_iter().flatten().next().is_none()
    }

    pub(super) fn list(&self) -> Result<Listing> {
        let mut listing = Listing::default();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            match *name.split('-').collect::<Vec<_>>() {
                ["maps", serial] if let Ok(serial) = serial.parse() => {
                    listing.map_sets.push(MapSetDir { serial, path });
                }
                ["link", namespace, _, mode @ ("native" | "generic")]
                    if let Ok(namespace) = namespace.parse() =>
                {
                    let mode =
                        if mode == Mode::Native.name() { Mode::Native } else { Mode::Generic };
                    listing.links.push(LinkPin { path, mode, namespace });
                }
                _ => bail!("{name:?} is not one of this release's"),
            }
        }
        listing.map_sets.sort();
        Ok(listing)
    }

    pub(super) fn link(&self, interface: u32, mode: Mode) -> io::Result<PathBuf> {
        Ok(self.0.join(format!("link-{}-{interface}-{}", network_namespace()?, mode.name())))
    }

    pub(super) fn new_map_set(&self, after: Option<&MapSetDir>) -> Result<MapSetDir> {
        let serial = after.map_or(1, |dir| dir.serial + 1);
        let path = self.0.join(format!("maps-{serial}"));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(MapSetDir { serial, path })
    }
}

impl LinkPin {
    pub fn is_in_this_namespace(&self) -> io::Result<bool> {
        Ok(self.namespace == network_namespace()?)
    }
}

impl MapSetDir {
    pub fn pin(&self, map: &str) -> PathBuf {
        self.path.join(map)
    }

    /// Where a program that reads these maps is pinned. To open one by its ID alone would take
    /// CAP_SYS_ADMIN.
    pub fn program(&self, id: u32) -> PathBuf {
        self.pin(&format!("program-{id}"))
    }

    pub fn remove(&self) -> Result<()> {
        fs::remove_dir_all(&self.path)
            .with_context(|| format!("cannot remove {}", self.path.display()))
    }
}

fn network_namespace() -> io::Result<u64> {
    Ok(fs::metadata("/proc/self/ns/net")?.ino())
}

/// Keeps instances from mounting over each other, or unmounting under each other.
fn lock_mount() -> Result<File> {
    let parent = File::open("/sys/fs").context("cannot open /sys/fs")?;
    parent.lock().context("cannot lock /sys/fs")?;
    Ok(parent)
}

fn unmount_if_ours_and_unused() -> Result<()> {
    let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mounts")?).into_owned();
    let topmost = mounts.lines().rfind(|line| line.split(' ').nth(1) == Some(ROOT));
    if topmost.and_then(|line| line.split(' ').next()) != Some(OUR_SOURCE) {
        return Ok(());
    }
    // Some kernels put files of their own there. Only theirs can have a dot in the name.
    let is_kernels = |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().contains(&b'.');
    let unused = fs::read_dir(ROOT)?.flatten().all(is_kernels);
    match unused.then(|| umount(ROOT)) {
        None | Some(Ok(()) | Err(nix::errno::Errno::EBUSY)) => Ok(()),
        Some(Err(error)) => Err(error.into()),
    }
}

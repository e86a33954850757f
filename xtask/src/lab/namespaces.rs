//! The network and mount namespaces that make a node look like a machine of its own.

use std::{
    env,
    fs::{self, File},
    io,
    os::{fd::AsRawFd, unix::fs::symlink},
    path::{Path, PathBuf},
    process, thread,
};

use anyhow::{Context, Result, ensure};
use nix::{
    mount::{MntFlags, MsFlags, mount, umount2},
    sched::{CloneFlags, setns, unshare},
};

use super::BINARY_VARIABLE;
use crate::root;

/// Holds `turnout`, and comes first on a node's `PATH`.
pub const BIN_DIR: &str = "/run/lab/bin";
const NONE: Option<&str> = None;

pub struct Namespaces {
    network: File,
    mount: File,
}

impl Namespaces {
    pub fn new() -> Result<Self> {
        ensure!(root::is_root(), "the lab needs root: run it through `cargo xtask`");
        let binary = turnout_binary()?;
        // A thread of its own, so that the caller stays where it is.
        let create = move || {
            unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS)
                .context("cannot create namespaces. In a container, run privileged")?;
            mount_private_folders(&binary).context("cannot mount a node's private folders")?;
            Ok(Self {
                network: File::open("/proc/thread-self/ns/net")?,
                mount: File::open("/proc/thread-self/ns/mnt")?,
            })
        };
        thread::spawn(create).join().expect("creating namespaces does not panic")
    }

    /// Moves the calling thread in for good. Makes only system calls, so it may follow a fork.
    pub fn join(&self) -> io::Result<()> {
        // A thread cannot change its mounts while it shares its root folder with others.
        unshare(CloneFlags::CLONE_FS)?;
        setns(&self.mount, CloneFlags::CLONE_NEWNS)?;
        Ok(setns(&self.network, CloneFlags::CLONE_NEWNET)?)
    }

    /// What `ip` takes after `netns`.
    pub fn network_path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.network.as_raw_fd())
    }
}

fn turnout_binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os(BINARY_VARIABLE) {
        return fs::canonicalize(&path).with_context(|| format!("{BINARY_VARIABLE}={path:?}"));
    }
    let this_program = env::current_exe()?;
    let mut candidates = this_program.ancestors().map(|folder| folder.join("release/turnout"));
    candidates.find(|path| path.is_file()).context("no release build: run `cargo xtask build`")
}

fn mount_private_folders(binary: &Path) -> Result<()> {
    // First, or the rest would propagate to the host.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    // A new sysfs lists this node's devices and has no BPF file system on it.
    umount2("/sys", MntFlags::MNT_DETACH)?;
    mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE)?;
    // All of /var/lib, since a mount point for /var/lib/turnout would be left on the host.
    for folder in ["/run", "/var/lib"] {
        cover(Path::new(folder), binary)?;
    }
    fs::create_dir_all(BIN_DIR)?;
    Ok(symlink(binary, Path::new(BIN_DIR).join("turnout"))?)
}

/// Mounts an empty file system on `folder`, keeping `binary` in sight if it lies below.
fn cover(folder: &Path, binary: &Path) -> Result<()> {
    let kept = binary.parent().filter(|parent| parent.starts_with(folder));
    let original = kept.map(File::open).transpose()?;
    mount(Some("tmpfs"), folder, Some("tmpfs"), MsFlags::empty(), Some("mode=755"))?;
    if let Some((kept, original)) = kept.zip(original) {
        fs::create_dir_all(kept)?;
        let source = format!("/proc/thread-self/fd/{}", original.as_raw_fd());
        mount(Some(source.as_str()), kept, NONE, MsFlags::MS_BIND, NONE)?;
    }
    Ok(())
}

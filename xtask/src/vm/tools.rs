//! QEMU, busybox and kmod, run from where they were unpacked.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::apt::Apt;

/// QEMU's parts are all named, so that they are unpacked even where they are installed.
const PACKAGES: [&str; 6] = [
    "busybox-static",
    "kmod",
    "qemu-system-common",
    "qemu-system-data",
    "qemu-system-x86",
    "seabios",
];

pub struct Tools {
    root: PathBuf,
}

impl Tools {
    pub fn unpack(apt: &mut Apt, folder: &Path) -> Result<Self> {
        let root = folder.join("tools");
        if !root.exists() {
            eprintln!("Unpacking QEMU, busybox and kmod in {}", root.display());
            let unpacked = apt.unpack_with_dependencies(&PACKAGES)?;
            // kmod acts by the name it is called by, and the package's own links are absolute.
            for name in ["depmod", "modprobe"] {
                symlink("kmod", unpacked.path().join("bin").join(name))?;
            }
            fs::rename(unpacked.path(), &root)?;
        }
        Ok(Self { root })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }
}

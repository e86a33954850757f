//! One of Debian's kernels, with its modules.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use xtask::host;

use super::{apt::Apt, tools::Tools};

pub struct Kernel {
    root: PathBuf,
    /// As `uname -r` prints it.
    pub release: String,
}

impl Kernel {
    /// The newest of a series such as 6.1, unless one has been unpacked before.
    pub fn unpack(apt: &mut Apt, folder: &Path, series: &str, tools: &Tools) -> Result<Self> {
        let root = folder.join(format!("linux-{series}"));
        if !root.exists() {
            let package = newest_package(apt, series)?;
            eprintln!("Unpacking {package} in {}", root.display());
            let unpacked = apt.unpack_alone(&package)?;
            let mut depmod = Command::new(tools.path("bin/depmod"));
            host::run(depmod.arg("--basedir").arg(unpacked.path()).arg(release(unpacked.path())?))?;
            fs::rename(unpacked.path(), &root)?;
        }
        Ok(Self { release: release(&root)?, root })
    }

    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// `modprobe` for this kernel's modules, deaf to the host's settings.
    pub fn modprobe(&self, tools: &Tools) -> Command {
        let mut modprobe = Command::new(tools.path("bin/modprobe"));
        modprobe.args(["--config", "/dev/null", "--set-version", &self.release]);
        modprobe.arg("--dirname").arg(&self.root);
        modprobe
    }
}

fn newest_package(apt: &mut Apt, series: &str) -> Result<String> {
    // Leaves out the `cloud` and `rt` flavours.
    let pattern = format!(
        r"^linux-image-{}\.[0-9]+(-[0-9]+|\+deb[0-9]+)-amd64-unsigned$",
        series.replace('.', r"\.")
    );
    let numbers = |name: &String| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let newest = apt.search(&pattern)?.into_iter().max_by_key(numbers);
    newest.with_context(|| format!("apt has no package like {pattern}, as Debian 12 does"))
}

fn release(root: &Path) -> Result<String> {
    let modules = root.join("lib/modules");
    let entry = fs::read_dir(&modules).ok().and_then(|mut entries| entries.next());
    let entry = entry.with_context(|| format!("no kernel in {}", modules.display()))??;
    Ok(entry.file_name().to_string_lossy().into_owned())
}

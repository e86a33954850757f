//! What the guest starts from: enough to mount the host's root and run one job there.

use std::{
    fs::{self, File, Permissions},
    iter,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use xtask::host;

use super::{kernel::Kernel, tools::Tools};

/// Three that reach the host's root, from which the kernel loads others as it needs them, and three
/// that it would never ask for.
const MODULES: [&str; 6] = ["virtio_pci", "9pnet_virtio", "9p", "virtio_net", "fou", "fou6"];

pub fn build(scratch: &Path, tools: &Tools, kernel: &Kernel, job: &Command) -> Result<PathBuf> {
    let (tree, busybox) = (scratch.join("tree"), tools.path("bin/busybox"));
    for folder in ["bin", "modules"] {
        fs::create_dir_all(tree.join(folder))?;
    }
    fs::copy(&busybox, tree.join("bin/busybox"))?;
    fs::write(tree.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(tree.join("init"), Permissions::from_mode(0o755))?;
    fs::write(tree.join("job"), script(job)?)?;
    fs::write(tree.join("modprobe"), script(&kernel.modprobe(tools))?)?;
    for (order, module) in module_files(tools, kernel)?.iter().enumerate() {
        let name = module.file_name().context("a module has no name")?.display();
        fs::copy(module, tree.join(format!("modules/{order:02}-{name}")))?;
    }

    let archive = scratch.join("initramfs.cpio");
    let mut pack = Command::new("sh");
    pack.args(["-c", r#"find . | "$0" cpio -o -H newc -R 0:0"#]).arg(busybox).current_dir(tree);
    host::read(pack.stdout(File::create(&archive)?))?;
    Ok(archive)
}

/// Each comes after those that it depends on.
fn module_files(tools: &Tools, kernel: &Kernel) -> Result<Vec<PathBuf>> {
    let mut modprobe = kernel.modprobe(tools);
    let steps = host::read(modprobe.args(["--show-depends", "--all"]).args(MODULES))?;
    let mut files = Vec::new();
    for file in steps.lines().filter_map(|step| step.strip_prefix("insmod ")) {
        let file = PathBuf::from(file.trim_end());
        if !files.contains(&file) {
            files.push(file);
        }
    }
    Ok(files)
}

/// A script that runs `command` with its own arguments added.
fn script(command: &Command) -> Result<String> {
    let words = iter::once(command.get_program()).chain(command.get_args());
    let words: Option<Vec<_>> = words.map(|word| word.to_str()).collect();
    let line = shlex::try_join(words.with_context(|| format!("{command:?} is not UTF-8"))?)?;
    Ok(format!("#!/bin/sh\nexec {line} \"$@\"\n"))
}

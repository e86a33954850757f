//! The standard library's source, from which `core` is compiled for BPF.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::add_component;
use crate::host;

/// Where the source lies, in a sysroot and in conda-forge's package alike.
const SOURCE: &str = "lib/rustlib/src/rust";
const PROOF: &str = "library/core/Cargo.toml";

pub fn install() -> Result<()> {
    let sysroot = host::read(Command::new("rustc").args(["--print", "sysroot"]))?;
    let source = Path::new(&sysroot).join(SOURCE);
    let unpacked = unpack_dir()?;
    remove_stale_link(&source, &unpacked)?;
    if source.join(PROOF).exists() {
        return Ok(());
    }
    let Err(refusal) = add_component("rust-src") else { return Ok(()) };
    ensure!(
        host::find("micromamba").is_some(),
        "rust-src is missing, and {refusal}. Install it the way you installed Rust, \
         or install micromamba to get it from conda-forge"
    );
    link_from_conda_forge(&source, &unpacked)
}

fn rustc_version() -> Result<String> {
    let line = host::read(Command::new("rustc").arg("--version"))?;
    Ok(line.split_whitespace().nth(1).context("rustc names no version")?.to_owned())
}

/// Outside `target`, because the toolchain's link to it outlives `cargo clean`.
fn unpack_dir() -> Result<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
    Ok(data.context("HOME is not set")?.join("turnout/rust-src").join(rustc_version()?))
}

/// A toolchain upgrade leaves our link to the earlier version's source in place.
fn remove_stale_link(source: &Path, unpacked: &Path) -> Result<()> {
    let Ok(target) = fs::read_link(source) else { return Ok(()) };
    let is_ours = unpacked.parent().is_some_and(|versions| target.starts_with(versions));
    if is_ours && !(target.starts_with(unpacked) && target.exists()) {
        fs::remove_file(source).with_context(|| format!("cannot remove {}", source.display()))?;
    }
    Ok(())
}

fn link_from_conda_forge(source: &Path, unpacked: &Path) -> Result<()> {
    if !unpacked.join(SOURCE).join(PROOF).exists() {
        eprintln!("Installing rust-src from conda-forge");
        host::run(
            Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "--no-deps", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(unpacked)
                .arg(format!("rust-src={}", rustc_version()?)),
        )?;
    }
    // A failed `rustup component add` can leave empty folders in the link's place.
    if source.is_dir() && !source.is_symlink() {
        host::run(Command::new("find").arg(source).args(["-type", "d", "-empty", "-delete"]))?;
    }
    let target = unpacked.join(SOURCE);
    fs::create_dir_all(source.with_file_name(""))
        .and_then(|()| symlink(&target, source))
        .with_context(|| format!("cannot link {} to {}", source.display(), target.display()))
}

//! Running cargo on the workspace.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{host, setup};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

fn program() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` gives us these. ring is compiled again whenever they differ from the last time.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|it| it.starts_with("CARGO_PKG_") || it.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo
}

pub fn command(args: &[&str]) -> Command {
    let mut cargo = program();
    cargo.args(args).arg("--manifest-path").arg(workspace().join("Cargo.toml"));
    cargo
}

/// Cargo's own answer, which honours `CARGO_TARGET_DIR` and its configuration files.
pub fn target_dir() -> Result<PathBuf> {
    let metadata = host::read(&mut command(&["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target directory")?.into())
}

/// Builds the static release binary, with all the set-up that takes, and returns its path.
pub fn build_turnout() -> Result<PathBuf> {
    build_static(&["--release"])?;
    Ok(target_dir()?.join("release/turnout"))
}

/// The same from the libraries that the tests are built with, which saves minutes. Its BPF
/// programs are the release's.
pub fn build_turnout_for_tests() -> Result<PathBuf> {
    build_static(&["--features", "like-tests"])?;
    // `cargo test` puts a binary of its own in that place, which is not static.
    let folder = target_dir()?.join("debug");
    let kept = folder.join("turnout-static");
    fs::rename(folder.join("turnout"), &kept)?;
    Ok(kept)
}

fn build_static(options: &[&str]) -> Result<()> {
    setup::bpf_toolchain()?;
    setup::static_libc()?;
    let mut build = command(&["rustc", "--package", "lb-user", "--bin", "turnout"]);
    host::run(build.args(options).args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=debuginfo"]))
}

/// Installs the last commit below `root` as a user would: far from the checkout and its settings.
pub fn install_from_git(root: &Path) -> Result<PathBuf> {
    setup::bpf_toolchain()?;
    let mut install = program();
    install.args(["install", "--locked", "lb-user", "--git"]);
    install.arg(format!("file://{}", workspace().display())).arg("--root").arg(root);
    host::run(install.current_dir(root).env_remove("TURNOUT_BPF_DIR"))?;
    Ok(root.join("bin/turnout"))
}

//! Running cargo on the workspace.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{host, setup};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

pub fn command(args: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(args).arg("--manifest-path").arg(workspace().join("Cargo.toml"));
    cargo
}

/// Cargo's own answer, which honours `CARGO_TARGET_DIR` and its configuration files.
pub fn target_dir() -> Result<PathBuf> {
    let metadata = host::read(&mut command(&["metadata", "--no-deps", "--format-version=1"]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target directory")?.into())
}

/// Builds the release binary, with all the set-up that takes, and returns its path.
pub fn build_turnout() -> Result<PathBuf> {
    setup::bpf_toolchain()?;
    host::run(&mut command(&["build", "--release", "--package", "lb-user"]))?;
    Ok(target_dir()?.join("release/turnout"))
}

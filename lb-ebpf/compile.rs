//! How the BPF objects are compiled, for `lb-user`'s build script and for `xtask`.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

const TARGET: &str = "bpfel-unknown-none";
const FLAGS: [&str; 3] = [
    // It has 32-bit registers, and atomics that return a value.
    "-Ctarget-cpu=v3",
    "-Clink-arg=--btf",
    // Or filling a few words becomes a call that writes byte by byte.
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

/// `cargo SUBCOMMAND` for `lb-ebpf` on the BPF target.
pub fn cargo(subcommand: &str, target_dir: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .args([subcommand, "--package", "lb-ebpf", "--profile", "bpf", "--target", TARGET])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(target_dir)
        // Stable Rust ships no `core` for BPF. Set here because `cargo install` reads no
        // `.cargo/config.toml`.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f"))
        // Under `cargo clippy`, a build script would otherwise lint where it means to build.
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    cargo
}

/// Builds the named objects and returns the folder that holds them.
pub fn objects(names: &[&str], target_dir: &Path) -> Result<PathBuf> {
    let mut build = cargo("build", target_dir);
    build.args(names.iter().flat_map(|name| ["--bin", name]));
    let status = build.status().context("cannot run cargo")?;
    ensure!(
        status.success(),
        "cannot compile the BPF programs. They need bpf-linker and rust-src, which \
         `cargo xtask build` installs. The command was: {build:?}"
    );
    Ok(output_dir(target_dir))
}

pub fn output_dir(target_dir: &Path) -> PathBuf {
    target_dir.join(TARGET).join("bpf")
}

//! Installs what a chore needs and the machine lacks.

mod packages;
mod rust_src;

use std::process::Command;

use anyhow::{Context, Result, ensure};

pub use self::packages::{
    bench_tools, lab_tools, nginx_stream_module, packager, static_libc, test_tools,
};
use crate::host;

/// The last release that uses rustc's own LLVM. Later ones need one from the system.
const BPF_LINKER_VERSION: &str = "0.10.3";

pub fn bpf_toolchain() -> Result<()> {
    rust_src::install()?;
    bpf_linker()
}

pub fn linters() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        if !host::succeeds(Command::new("cargo").args([subcommand, "--version"])) {
            add_component(component)
                .with_context(|| format!("install {component} the way you installed Rust"))?;
        }
    }
    Ok(())
}

pub fn fuzzer() -> Result<()> {
    packages::cpp_compiler()?;
    if host::succeeds(Command::new("cargo").args(["fuzz", "--version"])) {
        return Ok(());
    }
    eprintln!("Installing cargo-fuzz");
    host::run(Command::new("cargo").args(["install", "cargo-fuzz", "--locked"]))
}

fn add_component(name: &str) -> Result<()> {
    eprintln!("Installing {name} with rustup");
    host::run(Command::new("rustup").args(["component", "add", name]))
}

fn bpf_linker() -> Result<()> {
    let is_installed = || {
        host::read(Command::new("bpf-linker").arg("--version"))
            .is_ok_and(|line| line.split_whitespace().any(|word| word == BPF_LINKER_VERSION))
    };
    if is_installed() {
        return Ok(());
    }
    eprintln!("Installing bpf-linker {BPF_LINKER_VERSION}");
    let install = ["install", "bpf-linker", "--locked", "--version", BPF_LINKER_VERSION];
    // LLVM does its work, so optimising it would only make this take longer.
    let settings = [("OPT_LEVEL", "0"), ("DEBUG", "false"), ("LTO", "false")];
    let settings = settings.map(|(key, value)| (format!("CARGO_PROFILE_RELEASE_{key}"), value));
    host::run(Command::new("cargo").args(install).envs(settings))?;
    ensure!(is_installed(), "bpf-linker is installed, but put cargo's bin folder first on PATH");
    Ok(())
}

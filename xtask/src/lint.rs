//! `cargo xtask lint`

use anyhow::Result;
use xtask::{cargo, compile, host, setup};

const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

pub fn run() -> Result<()> {
    setup::linters()?;
    host::run(&mut cargo::command(&["fmt", "--all", "--check"]))?;

    setup::bpf_toolchain()?;
    host::run(&mut cargo::command(&["check", "--workspace", "--all-targets"]))?;
    host::run(cargo::command(&["clippy", "--workspace", "--all-targets"]).args(DENY_WARNINGS))?;
    // `--all-targets` leaves out a target with `test = false`.
    host::run(cargo::command(&["clippy", "--workspace", "--test", "lab"]).args(DENY_WARNINGS))?;
    let fuzz = ["clippy", "--package", "turnout-fuzz", "--features", "targets"];
    host::run(cargo::command(&fuzz).args(DENY_WARNINGS))?;

    let mut bpf = compile::cargo("clippy", &cargo::target_dir()?.join("bpf-lint"));
    host::run(bpf.current_dir(cargo::workspace()).args(DENY_WARNINGS))
}

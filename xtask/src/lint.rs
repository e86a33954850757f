//! `cargo xtask lint`

use anyhow::Result;
use xtask::{cargo, compile, host, setup};

const DENY_WARNINGS: [&str; 3] = ["--", "--deny", "warnings"];

pub fn run() -> Result<()> {
    setup::linters()?;
    host::run(&mut cargo::command(&["fmt", "--all", "--check"]))?;

    setup::bpf_toolchain()?;
    let all = ["--workspace", "--all-targets", "--features", "turnout-fuzz/targets"];
    host::run(cargo::command(&["check"]).args(all))?;
    // `--all-targets` leaves out a target with `test = false`.
    host::run(cargo::command(&["clippy", "--test", "lab"]).args(all).args(DENY_WARNINGS))?;

    let mut bpf = compile::cargo("clippy", &cargo::target_dir()?.join("bpf-lint"));
    host::run(bpf.current_dir(cargo::workspace()).args(DENY_WARNINGS))
}

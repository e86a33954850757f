//! `cargo xtask fuzz`

use std::{fs, process::Command};

use anyhow::Result;
use xtask::{cargo, host, setup};

#[derive(clap::Args)]
pub struct Args {
    /// A binary that fuzz/Cargo.toml lists [default: all]
    target: Option<String>,
    /// For each target
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(args: &Args) -> Result<()> {
    setup::fuzzer()?;
    let cargo_fuzz = |subcommand| {
        let mut command = Command::new("cargo");
        command.current_dir(cargo::workspace()).args(["fuzz", subcommand]);
        command
    };
    let targets = args.target.clone().map_or_else(|| host::read(&mut cargo_fuzz("list")), Ok)?;
    let folder = cargo::target_dir()?.join("fuzz");
    for target in targets.lines() {
        let corpus = folder.join("corpus").join(target);
        fs::create_dir_all(&corpus)?;
        let mut fuzz = cargo_fuzz("run");
        // Sanitizers need nightly Rust, and the parsers have no `unsafe` for them to check.
        fuzz.args(["--sanitizer=none", "--features=libfuzzer", "--codegen-units=16"]);
        fuzz.arg("--target-dir").arg(&folder).arg(target).arg(corpus);
        // It writes only to the first folder.
        fuzz.args(
            Some(cargo::workspace().join("fuzz/seeds").join(target)).filter(|it| it.exists()),
        );
        host::run(
            fuzz.args(["--", "-timeout=10"]).arg(format!("-max_total_time={}", args.seconds)),
        )?;
    }
    Ok(())
}

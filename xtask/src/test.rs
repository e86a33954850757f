//! `cargo xtask test`

use std::thread;

use anyhow::Result;
use xtask::{cargo, host, lab, root, setup};

use crate::vm;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    /// Run only the tests that need root
    #[arg(long)]
    lab: bool,
    /// Run the lab's tests on what `cargo install --git` makes of the last commit
    #[arg(long, requires = "lab")]
    from_git: bool,
    /// Passed on to the test harness
    #[arg(last = true)]
    harness: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    setup::lab_tools()?;
    let elsewhere = tempfile::tempdir()?;
    let binary = match args.from_git {
        true => cargo::install_from_git(elsewhere.path())?,
        false => cargo::build_turnout()?,
    };
    let cargo_test = |options: &[&str]| {
        let mut test = cargo::command(&["test", "--workspace"]);
        test.args(options).args(["--", "--skip", vm::OWN_TESTS]);
        host::run(test.args(&args.filter).args(&args.harness))
    };
    if !args.lab {
        cargo_test(&[])?;
    }

    // As cargo's runner, sudo covers the test binary and none of the build.
    let variables = [
        format!("{}={}", lab::BINARY_VARIABLE, binary.display()),
        format!("{}=1", lab::TRACE_VARIABLE),
        // Lab tests spend half their time waiting.
        format!("RUST_TEST_THREADS={}", (2 * thread::available_parallelism()?.get()).min(8)),
    ];
    let mut runner = root::prefix()?.to_vec();
    runner.extend(variables.iter().map(String::as_str));
    let runner = format!("target.'cfg(unix)'.runner = {}", serde_json::to_string(&runner)?);
    cargo_test(&["--test", "lab", "--config", &runner])
}

//! `cargo xtask test`

use std::{path::Path, thread};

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
    /// Run the lab's tests on the optimised binary
    #[arg(long, conflicts_with = "from_git")]
    release: bool,
    /// Passed on to the test harness
    #[arg(last = true)]
    harness: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    setup::test_tools()?;
    let elsewhere = tempfile::tempdir()?;
    let binary = match args {
        Args { from_git: true, .. } => cargo::install_from_git(elsewhere.path())?,
        Args { release: true, .. } => cargo::build_turnout()?,
        _ => cargo::build_turnout_for_tests()?,
    };
    let given = args.filter.iter().chain(&args.harness).map(String::as_str);
    let harness: Vec<_> = ["--skip", vm::OWN_TESTS].into_iter().chain(given).collect();
    if !args.lab {
        host::run(cargo::command(&["test", "--workspace"]).arg("--").args(&harness))?;
    }
    in_lab(&binary, &[format!("{}=1", lab::TRACE_VARIABLE)], &harness)
}

/// Runs the lab's tests on `binary`, as root. Each of `variables` is `NAME=VALUE`.
pub fn in_lab(binary: &Path, variables: &[String], harness: &[&str]) -> Result<()> {
    let own = [
        format!("{}={}", lab::BINARY_VARIABLE, binary.display()),
        // Lab tests spend half their time waiting.
        format!("RUST_TEST_THREADS={}", (2 * thread::available_parallelism()?.get()).min(8)),
    ];
    // As cargo's runner, sudo covers the test binary and none of the build.
    let mut runner = root::prefix()?.to_vec();
    runner.extend(own.iter().chain(variables).map(String::as_str));
    let runner = format!("target.'cfg(unix)'.runner = {}", serde_json::to_string(&runner)?);
    let mut test = cargo::command(&["test", "--workspace", "--test", "lab", "--config", &runner]);
    host::run(test.arg("--").args(harness))
}

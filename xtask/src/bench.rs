//! `cargo xtask bench`. The benchmark is a crate of its own, so that no other chore waits for the
//! product's code to compile.

use std::{env, ffi::OsString, os::unix::process::CommandExt};

use anyhow::{Context, Result};
use xtask::{cargo, compile, setup};

#[derive(clap::Args)]
pub struct Args {
    #[arg(allow_hyphen_values = true)]
    words: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<()> {
    setup::bpf_toolchain()?;
    let katran = env::var_os("KATRAN_OBJECT").map(std::path::absolute).transpose()?;
    let here = env::current_dir()?;
    env::set_current_dir(cargo::workspace())?;
    compile::objects(&["source"], &cargo::target_dir()?.join("bench"))?;

    let mut bench = cargo::command(&["run", "--quiet", "--release", "--package", "turnout-bench"]);
    // As an option, since sudo will drop the variable.
    let katran = katran.iter().flat_map(|path| ["--katran".as_ref(), path.as_os_str()]);
    bench.current_dir(here).arg("--").args(katran).args(&args.words);
    Err(bench.exec()).with_context(|| format!("cannot run {bench:?}"))
}

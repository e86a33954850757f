//! `cargo xtask vm`: lab tests on another kernel, whose verifier may refuse what this one takes.

mod apt;
mod initramfs;
mod kernel;
mod qemu;
mod selection;
mod tools;

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use xtask::{cargo, setup};

use self::{apt::Apt, kernel::Kernel, selection::Selection, tools::Tools};

/// The lab tests that need what the host's kernel may lack.
pub const OWN_TESTS: &str = "vm::";

/// Generous, because only a machine that hangs takes this long.
const BASE_PATIENCE: Duration = Duration::from_secs(300);
const PATIENCE_PER_TEST: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The series of Debian's kernel to boot
    #[arg(long, default_value = "6.1", value_parser = ["6.1", "6.12"])]
    kernel: String,
    /// Run the lab tests whose names contain any of these, in place of a short list
    filter: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = cargo::target_dir()?.join("vm");
    // First, as two package managers cannot run at once.
    setup::static_libc()?;
    let fetch = || -> Result<_> {
        setup::lab_tools()?;
        let mut apt = Apt::new(&folder)?;
        let tools = Tools::unpack(&mut apt, &folder)?;
        Ok((Kernel::unpack(&mut apt, &folder, &args.kernel, &tools)?, tools))
    };
    let (binary, tests, (kernel, tools)) = thread::scope(|scope| -> Result<_> {
        let fetched = scope.spawn(fetch);
        let (binary, tests) = (cargo::build_turnout_for_tests()?, Selection::build(&args.filter)?);
        Ok((binary, tests, fetched.join().expect("fetching does not panic")?))
    })?;

    let scratch = tempfile::tempdir_in(&folder)?;
    let initramfs = initramfs::build(scratch.path(), &tools, &kernel, &tests.command(&binary))?;
    let patience = BASE_PATIENCE + PATIENCE_PER_TEST * tests.count().try_into()?;
    eprintln!("Booting Linux {}", kernel.release);
    let status = qemu::boot(scratch.path(), &tools, &kernel, &initramfs, patience)?;
    ensure!(status == 0, "the tests failed on Linux {} (exit status {status})", kernel.release);
    Ok(())
}

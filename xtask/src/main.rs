//! `cargo xtask`: one command for each chore, with all the set-up that it needs.

mod bench;
mod demo;
mod fuzz;
mod lint;
mod soak;
mod test;
mod vm;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Turnout's chores. Each installs what it needs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Chore {
    /// Time packets, tables and the controller
    #[command(disable_help_flag = true)]
    Bench(bench::Args),
    /// Build target/release/turnout
    Build,
    /// Balance real connections in network namespaces, through a failure and a reload
    Demo(demo::Args),
    /// Fuzz the parsers, one after another
    Fuzz(fuzz::Args),
    /// Check formatting, and run clippy on all code, the BPF programs included
    Lint,
    /// Build a .deb and a tarball in target/package
    Package,
    /// Keep connections in every mode through random changes, floods, link flaps and kills
    Soak(soak::Args),
    /// Run every test but the virtual machine's own, those in network namespaces as root
    Test(test::Args),
    /// Run lab tests on Linux 6.1 or 6.12, in a virtual machine
    Vm(vm::Args),
}

impl Chore {
    fn run(self) -> Result<()> {
        match self {
            Self::Bench(args) => bench::run(&args),
            Self::Build => xtask::cargo::build_turnout().map(|path| println!("{}", path.display())),
            Self::Demo(args) => demo::run(&args),
            Self::Fuzz(args) => fuzz::run(&args),
            Self::Lint => lint::run(),
            Self::Package => xtask::package::run(),
            Self::Soak(args) => soak::run(&args),
            Self::Test(args) => test::run(&args),
            Self::Vm(args) => vm::run(&args),
        }
    }
}

fn main() -> ExitCode {
    match Chore::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

//! Building as the user, and becoming root only to run.

use std::{env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result, ensure};
use nix::unistd::Uid;

use crate::{cargo, host, lab, setup};

pub fn is_root() -> bool {
    Uid::effective().is_root()
}

/// The words to put before `[NAME=VALUE]... PROGRAM [ARGUMENT]...` to run it as root.
pub fn prefix() -> Result<&'static [&'static str]> {
    if is_root() {
        return Ok(&["env"]);
    }
    ensure!(host::find("sudo").is_some(), "this step needs root: install sudo, or run it as root");
    Ok(&["sudo", "env"])
}

/// A command that takes `[NAME=VALUE]... PROGRAM [ARGUMENT]...` and runs it as root.
pub fn command() -> Result<Command> {
    let prefix = prefix()?;
    let mut command = Command::new(prefix[0]);
    command.args(&prefix[1..]);
    Ok(command)
}

/// Builds Turnout and installs the lab's tools, then starts this program over as root.
/// It returns in that second run.
pub fn restart_ready_for_lab() -> Result<()> {
    if is_root() && env::var_os(lab::BINARY_VARIABLE).is_some() {
        return Ok(());
    }
    let this_program = env::current_exe()?;
    setup::lab_tools()?;
    let binary = cargo::build_turnout()?;
    let mut again = command()?;
    again.arg(format!("{}={}", lab::BINARY_VARIABLE, binary.display()));
    again.arg(this_program).args(env::args_os().skip(1));
    Err(again.exec()).with_context(|| format!("cannot run {again:?}"))
}

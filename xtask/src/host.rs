//! Running programs on this machine, outside any lab.

use std::{
    env,
    ffi::OsString,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Runs `command` in view of the user. A failure quotes it in full.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    let words = Vec::from_iter([command.get_program()].into_iter().chain(command.get_args()));
    ensure!(status.success(), "{words:?} failed ({status})");
    Ok(())
}

/// What `command` prints, trimmed.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed ({}): {complaint}", output.status);
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

pub fn succeeds(command: &mut Command) -> bool {
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status();
    status.is_ok_and(|status| status.success())
}

/// `PATH` with the folders of administrators' tools, which users' own often lacks.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    path.push(":/usr/local/sbin:/usr/sbin:/sbin");
    path
}

pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&search_path()).map(|folder| folder.join(program)).find(|file| file.is_file())
}

//! An operator's command, which ends with all that it started if its owner stops waiting for it.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::process::{self, Command};

pub struct Child(pub process::Child);

impl Child {
    /// `arguments` begins with the program. Its streams lead nowhere, unless `adjust` says so.
    pub fn spawn(arguments: &[String], adjust: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let mut command = Command::new(&arguments[0]);
        command.args(&arguments[1..]).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        adjust(&mut command);
        command.spawn().map(Self)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // It has an id only until it is reaped, after which the number may be another's.
        if let Some(id) = self.0.id() {
            let _ = killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL);
        }
    }
}

/// How a command failed, if it did.
pub fn fault(status: ExitStatus) -> Option<String> {
    match status.code() {
        Some(0) => None,
        Some(code) => Some(format!("exit status {code}")),
        None => Some(format!("killed by signal {}", status.signal().unwrap_or_default())),
    }
}

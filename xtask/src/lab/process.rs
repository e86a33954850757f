//! Child processes that never outlive their guard, or this process.

use std::{
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    process::{Child, Command},
    sync::{LazyLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{is_tracing, wait_until_within};

const LONGEST_RUN: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended the process.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Killed when dropped.
pub struct Process {
    label: String,
    child: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    pub(super) fn start(label: String, mut command: Command) -> Result<Self> {
        // Unnamed files, which unlike pipes never block a writer that nobody reads.
        let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
        command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = spawn_from_lasting_thread(command)
            .with_context(|| format!("cannot start `{label}`. Is the program installed?"))?;
        Ok(Self { label, child, stdout, stderr })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once reaped, the ID may be another process's.
        anyhow::ensure!(self.is_running()?, "`{}` has already ended", self.label);
        Ok(kill(Pid::from_raw(self.id().try_into()?), signal)?)
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        contents(&self.stdout) + &contents(&self.stderr)
    }

    /// Waits for the process to end by itself.
    pub fn finish(mut self) -> Result<Output> {
        let what = format!("`{}` ends", self.label);
        wait_until_within(LONGEST_RUN, &what, || Ok(!self.is_running()?))?;
        let code = self.child.wait()?.code();
        Ok(Output { code, stdout: contents(&self.stdout), stderr: contents(&self.stderr) })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = contents(&self.stderr);
        if (is_tracing() || thread::panicking()) && !log.is_empty() {
            eprintln!("--- log of {}\n{}\n---", self.label, log.trim_end());
        }
    }
}

/// Opens the file anew, to leave the writer's position alone.
fn contents(file: &File) -> String {
    match fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => format!("(unreadable: {error})"),
    }
}

/// The parent-death signal comes when the spawning *thread* ends, so that thread never does.
fn spawn_from_lasting_thread(command: Command) -> Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        thread::spawn(|| {
            for (mut command, reply) in requests {
                reply.send(command.spawn()).expect("the caller waits for the reply");
            }
        });
        sender
    });
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner never ends");
    Ok(child.recv()??)
}

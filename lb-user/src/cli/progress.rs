//! Waiting for a change to take effect, and saying on standard error what for.

use std::{
    io::{IsTerminal, Write, stderr},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

use crate::runtime::remark;

pub const POLL: Duration = Duration::from_millis(100);

/// A terminal has one line rewritten, but a log grows.
const BETWEEN_LOG_LINES: Duration = Duration::from_secs(5);
const CLEAR_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be cleared.
const WRAPPING: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

/// Asks `again` until `obstacle` finds none in the answer.
pub fn wait<T>(
    mut latest: T,
    timeout: Option<Duration>,
    again: impl Fn() -> Result<T>,
    mut obstacle: impl FnMut(&T) -> Option<String>,
) -> Result<T> {
    let (started, mut progress) = (Instant::now(), Progress::default());
    while let Some(obstacle) = obstacle(&latest) {
        if let Some(timeout) = timeout.filter(|timeout| started.elapsed() >= *timeout) {
            bail!("after {}, {obstacle}", humantime::format_duration(timeout));
        }
        progress.show(&obstacle);
        thread::sleep(POLL);
        latest = again()?;
    }
    Ok(latest)
}

#[derive(Default)]
struct Progress {
    shown: Option<Instant>,
}

impl Progress {
    fn show(&mut self, line: &str) {
        if stderr().is_terminal() {
            let [off, on] = WRAPPING;
            let _ = write!(stderr(), "{CLEAR_LINE}{off}{line}{on}");
        } else if self.shown.is_none_or(|shown| shown.elapsed() >= BETWEEN_LOG_LINES) {
            remark(line);
        } else {
            return;
        }
        self.shown = Some(Instant::now());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() && stderr().is_terminal() {
            let _ = write!(stderr(), "{CLEAR_LINE}");
        }
    }
}

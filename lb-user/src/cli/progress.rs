//! Says on standard error what a command is waiting for.

use std::{
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

/// A terminal has one line rewritten, but a log grows.
const BETWEEN_LOG_LINES: Duration = Duration::from_secs(5);
const CLEAR_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be cleared.
const WRAPPING: [&str; 2] = ["\x1b[?7l", "\x1b[?7h"];

#[derive(Default)]
pub struct Progress {
    shown: Option<Instant>,
}

impl Progress {
    pub fn show(&mut self, line: &str) {
        if stderr().is_terminal() {
            let [off, on] = WRAPPING;
            eprint!("{CLEAR_LINE}{off}{line}{on}");
        } else if self.shown.is_none_or(|shown| shown.elapsed() >= BETWEEN_LOG_LINES) {
            eprintln!("{line}");
        } else {
            return;
        }
        self.shown = Some(Instant::now());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown.is_some() && stderr().is_terminal() {
            eprint!("{CLEAR_LINE}");
        }
    }
}

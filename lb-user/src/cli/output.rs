//! Standard output, for people or for scripts.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl Format {
    pub fn print<T: Serialize>(self, report: &T, render: impl Fn(&T) -> String) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(report)? } else { render(report) })
    }
}

pub fn print(text: &str) -> Result<()> {
    print_while_read(text).map(drop)
}

/// `false` if the reader has what it wanted and has left, as with `| head`.
pub fn print_while_read(text: &str) -> Result<bool> {
    let text = match anstream::AutoStream::choice(&io::stdout()) {
        // In one piece, where `anstream` would make a system call for each.
        anstream::ColorChoice::Never if text.contains('\x1b') => {
            anstream::adapter::strip_str(text).chain(["\n"]).collect()
        }
        _ => format!("{text}\n"),
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

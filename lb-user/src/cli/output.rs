//! Standard output, for people or for scripts.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    pub fn print<T: Serialize>(self, report: &T, render: impl Fn(&T) -> String) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(report)? } else { render(report) })
    }
}

pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        // As with `| head`: the reader has what it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

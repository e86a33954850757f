//! The `turnout` binary: thin layers of I/O around the decisions in `lb-core`.
#![warn(clippy::print_stdout, clippy::print_stderr, reason = "they panic on a full disk")]

mod backend;
mod capture;
mod cli;
mod cluster;
mod config_file;
mod control;
mod controller;
mod daemon;
mod dataplane;
mod discovery;
mod doctor;
mod host;
mod instance;
mod probes;
mod runtime;
mod secrets;
mod sync;
mod web;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    host::memory::tune_allocator();
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            runtime::remark(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

//! The `turnout` binary: thin layers of I/O around the decisions in `lb-core`.

mod backend;
mod bounded;
mod capture;
mod child;
mod cli;
mod cluster;
mod config_file;
mod control;
mod controller;
mod dataplane;
mod discovery;
mod doctor;
mod host;
mod instance;
mod password;
mod probes;
mod state_file;
mod sync;
mod task;
mod text;
mod web;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

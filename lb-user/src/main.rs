mod backend;
#[allow(dead_code)]
mod config_file;
#[allow(dead_code)]
mod probes;

use std::path::Path;

use clap::Parser;

#[derive(Parser)]
enum Command {
    /// Run on a backend: hold the service addresses and unwrap tunnels to them
    Backend(backend::Args),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Command::Backend(args) = Command::parse();
    backend::run(args, Path::new("/run/turnout/default")).await
}

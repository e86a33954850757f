//! `cargo xtask soak`

use std::time::Duration;

use anyhow::Result;
use xtask::{cargo, lab, setup};

use crate::test;

#[derive(clap::Args)]
pub struct Args {
    /// How long the storms last
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// It decides the changes, though not how they fall among the packets
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(args: &Args) -> Result<()> {
    setup::lab_tools()?;
    let variables = [
        format!("{}={}", lab::SOAK_VARIABLE, args.time.as_secs()),
        format!("{}={}", lab::SEED_VARIABLE, args.seed),
    ];
    test::in_lab(&cargo::build_turnout()?, &variables, &["soak::", "--ignored", "--nocapture"])
}

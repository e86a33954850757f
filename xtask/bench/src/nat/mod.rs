//! `full-nat` beside the other ways to balance unmodified backends.

mod forwarding;
mod rivals;
mod web;

use anyhow::Result;
use xtask::setup;

pub fn run() -> Result<()> {
    setup::bench_tools()?;
    forwarding::run()?;
    println!();
    web::run()
}

//! How the controller's time and memory grow, from one small service to the stated limits.

pub mod flows;
pub mod footprint;
pub mod limits;
mod shape;
pub mod upheaval;
mod usage;

use std::time::Duration;

use anyhow::Result;
use xtask::lab::Node;

use crate::timed;

/// The median time of a `turnout` command that must succeed, without that of reading its output.
fn command(node: &Node, rounds: usize, arguments: &str) -> Result<Duration> {
    timed(rounds, |_| node.run(&format!("sh -c 'exec turnout {arguments} > /dev/null'")))
}

fn row(label: &str, cells: impl IntoIterator<Item = impl std::fmt::Display>) {
    let cells: String = cells.into_iter().map(|cell| format!("{cell:>9}")).collect();
    println!("{label:<34}{cells}");
}

fn milliseconds(time: Duration) -> String {
    format!("{:.0}", time.as_secs_f64() * 1e3)
}

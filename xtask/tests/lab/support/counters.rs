//! What Turnout and the kernel have counted.

use anyhow::{Context, Result};
use xtask::lab::{Node, Turnout};

use super::json::number;

/// How many of a service's packets were dropped for `reason`.
pub fn drops(turnout: &Turnout, service: &str, reason: &str) -> Result<u64> {
    number(&turnout.service(service)?["drops"][reason])
}

/// One of the kernel's counters, as `nstat` names them.
pub fn kernel_counter(node: &Node, name: &str) -> Result<u64> {
    let listing = node.run(&format!("nstat --ignore --noupdate --zeros {name}"))?;
    let mut words = listing.split_whitespace().skip_while(|word| *word != name);
    Ok(words.nth(1).with_context(|| format!("no {name} in {listing}"))?.parse()?)
}

//! Waiting for a condition, in place of sleeping.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

/// Generous, because only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// Polls `condition` until it holds. An error from it ends the wait.
pub fn wait_until(what: &str, condition: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_until_within(PATIENCE, what, condition)
}

pub fn wait_until_within(
    patience: Duration,
    what: &str,
    mut condition: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < patience, "waited {patience:?} in vain until {what}");
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_micros(500), LONGEST_PAUSE));
    }
    Ok(())
}

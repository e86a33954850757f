//! Filling and redrawing a table.

use anyhow::Result;
use lb_core::{
    config::Seed,
    table::{Share, fill, redraw},
};

use crate::{report, timed};

pub fn run() -> Result<()> {
    for (size, backends) in [(65_537, 100), (65_537, 4096), (1_048_573, 100)] {
        let names: Vec<_> =
            (0..backends).map(|n| format!("10.8.{}.{}", n / 256, n % 256)).collect();
        let shares: Vec<_> = names.iter().map(|identity| Share { identity, weight: 1 }).collect();
        // A new seed each round, so that no branch predictor learns the table.
        let time = timed(21, |round| Ok(fill(&shares, size, Seed(round as u64))))?;
        report(&format!("fill {size} slots for {backends} backends"), time);

        let filled = fill(&shares, size, Seed::DEFAULT);
        let available = |round| {
            (0..=backends).map(|n| (n > 0 && (n + round) % 10 != 0).into()).collect::<Vec<_>>()
        };
        let time = timed(9, |round| Ok(redraw(&filled, &available(round))))?;
        report("  redraw it with a tenth of them down", time);
    }
    Ok(())
}

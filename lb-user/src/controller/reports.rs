//! Builds reports from the engine's snapshots, on other threads than the engine's.

use std::time::Duration;

use anyhow::Result;
use lb_core::status::{Rates, Sample, Status};
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::{Freshness, Handle, Snapshot};

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
/// Rest this many times as long as a sample took, so that rates take 0.5 % of a core.
const REST_FACTOR: u32 = 200;

impl Handle {
    /// What `render` makes of the status. No counter in it is lower than in an earlier one.
    pub async fn status<T: Send + 'static>(
        &self,
        freshness: Freshness,
        render: impl FnOnce(Status, &Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        loop {
            let state = self.snapshot(freshness).await?.without_verdicts();
            let (status, state) = spawn_blocking(|| (state.status(), state)).await?;
            // A reload has moved counts between columns meanwhile, so some may be counted twice.
            if state.maps.counters.clearings() == state.clearings {
                return spawn_blocking(move || render(status, &state)).await?;
            }
        }
    }

    /// Keeps the rates up to date, until the engine is gone.
    pub async fn measure_rates(self) -> Result<()> {
        let mut last: Option<(Sample, Instant)> = None;
        loop {
            let Snapshot { maps, recent, now, .. } = self.snapshot(Freshness::Latest).await?;
            let measure = move || {
                let started = Instant::now();
                let sample = Sample::of(&*maps.counters, maps.counters.columns());
                if let Some((before, then)) = last {
                    recent.add_rates(Rates::between(&before, &sample, started - then), now.wall);
                }
                (Some((sample, started)), started.elapsed())
            };
            let worked;
            (last, worked) = spawn_blocking(measure).await?;
            sleep((worked * REST_FACTOR).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)).await;
        }
    }
}

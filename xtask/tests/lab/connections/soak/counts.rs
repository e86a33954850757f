//! Turnout's counters beside those that the driver keeps of the same frames.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::INTERFACE;

use crate::{
    connections::rig::{Rig, SERVICE_NAME},
    support::json::{items, number},
};

/// The driver adds up at the end of each batch.
const BATCH: u64 = 64;
const FATES: [&str; 3] = ["received", "passed", "sent"];

/// Frames, by [`FATES`].
type Frames = [u64; 3];

#[derive(Clone, Debug)]
pub struct Counts {
    own: Frames,
    dropped: u64,
    /// Just before and just after.
    driver: [Frames; 2],
    /// By reason, of the host and all services.
    drops: BTreeMap<String, u64>,
    pub failed_records: u64,
}

impl Counts {
    pub fn of(rig: &Rig) -> Result<Self> {
        let (before, status, after) = (driver(rig)?, rig.turnout.status()?, driver(rig)?);
        let packets = |fate| number(&status["packets"][fate]);
        let sent = packets("forwarded")? + packets("answered")?;
        let (own, dropped) =
            ([packets("received")?, packets("passed")?, sent], packets("dropped")?);
        let services = || items(&status["services"]);
        let mut drops = BTreeMap::new();
        for owner in services().chain([&status]) {
            for (reason, count) in owner["drops"].as_object().context("no drops")? {
                *drops.entry(reason.clone()).or_default() += number(count)?;
            }
        }
        let service: &Value = services().find(|it| it["name"] == SERVICE_NAME).context("gone")?;
        let failed_records = number(&service["failed_records"])?;
        Ok(Self { own, dropped, driver: [before, after], drops, failed_records })
    }

    pub fn frames_since(&self, start: &Self) -> u64 {
        self.own[0] - start.own[0]
    }

    pub fn check_since(&self, start: &Self) -> Result<()> {
        for (nth, fate) in FATES.into_iter().enumerate() {
            // These count as dropped, and may be sent back as resets.
            let refused = if fate == "sent" { self.drops["no_flow"] } else { 0 };
            let least = self.driver[0][nth].saturating_sub(start.driver[1][nth] + BATCH + refused);
            let most = self.driver[1][nth] - start.driver[0][nth] + BATCH;
            let counted = self.own[nth].wrapping_sub(start.own[nth]);
            ensure!(
                (least..=most).contains(&counted),
                "Turnout counts {counted} frames as {fate}, and the driver {least} to {most}"
            );
        }
        Ok(())
    }

    /// Each drop must have a reason. For when nothing is being dropped.
    pub fn check_reasons(&self) -> Result<()> {
        ensure!(self.drops.values().sum::<u64>() == self.dropped, "drops lack a reason: {self:?}");
        Ok(())
    }

    pub fn drops_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a str> {
        let has_changed =
            |(reason, count): &(&String, _)| before.drops.get(*reason) != Some(*count);
        self.drops.iter().filter(has_changed).map(|(reason, _)| reason.as_str())
    }
}

fn driver(rig: &Rig) -> Result<Frames> {
    let statistics = rig.lab.balancer.run(&format!("ethtool --statistics {INTERFACE}"))?;
    let of_all_queues = |counter| -> Result<u64> {
        let lines = statistics.lines().filter_map(|line| line.trim().split_once(": "));
        let named = lines.filter(|(name, _)| name.starts_with("rx_") && name.ends_with(counter));
        named.map(|(_, count)| Ok(count.parse::<u64>()?)).sum()
    };
    let sent = of_all_queues("_xdp_tx")? + of_all_queues("_xdp_tx_errors")?;
    let received = of_all_queues("_xdp_packets")?;
    Ok([received, received.saturating_sub(sent + of_all_queues("_xdp_drops")?), sent])
}

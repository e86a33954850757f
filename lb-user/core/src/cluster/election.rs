//! Who stands for leader first. etcd settles the election; this spares it a stampede.

use std::time::Duration;

use super::Ledger;

const TURN: Duration = Duration::from_millis(100);
const PER_FAULT: Duration = Duration::from_millis(500);

/// How long `node` waits while there is no leader. `faults` are its bulletin's.
pub fn campaign_delay(ledger: &Ledger, node: &str, faults: usize) -> Duration {
    let seniors = ledger.by_seniority().into_iter().take_while(|senior| *senior != node).count();
    TURN * seniors as u32 + PER_FAULT * faults.min(4) as u32
}

//! etcd's own counts of its work, summed over its servers.

use std::time::Duration;

use anyhow::Result;
use xtask::lab::{Etcd, Node};

const COUNTERS: [&str; 5] = [
    "grpc_server_msg_received_total",
    "etcd_server_proposals_committed_total",
    "etcd_network_client_grpc_received_bytes_total",
    "etcd_network_client_grpc_sent_bytes_total",
    "process_cpu_seconds_total",
];

pub struct Meter<'a> {
    etcd: &'a Etcd,
    node: &'a Node,
    last: [f64; COUNTERS.len()],
}

impl<'a> Meter<'a> {
    pub fn start(etcd: &'a Etcd, node: &'a Node) -> Result<Self> {
        println!(
            "{:<40} {:>10} {:>9} {:>7} {:>9} {:>9} {:>8}",
            "", "agreed, ms", "requests", "writes", "in, kB", "out, kB", "CPU, ms"
        );
        let mut meter = Self { etcd, node, last: Default::default() };
        meter.since_last()?;
        Ok(meter)
    }

    /// Prints the work since the last row, divided by `times`.
    pub fn row(&mut self, what: &str, agreed: Option<Duration>, times: f64) -> Result<()> {
        let [requests, commits, received, sent, cpu] =
            self.since_last()?.map(|total| total / times);
        // Every server commits every write.
        let writes = commits / self.etcd.endpoints().len() as f64;
        let agreed = agreed.map(|time| time.as_millis().to_string()).unwrap_or_default();
        let (received, sent, cpu) = (received / 1e3, sent / 1e3, cpu * 1e3);
        println!(
            "{what:<40} {agreed:>10} {requests:>9.0} {writes:>7.0} {received:>9.0} {sent:>9.0} {cpu:>8.0}"
        );
        Ok(())
    }

    fn since_last(&mut self) -> Result<[f64; COUNTERS.len()]> {
        let metrics = self.node.curl(&(self.etcd.endpoints().join("/metrics ") + "/metrics"))?;
        let totals = COUNTERS.map(|counter| {
            let lines = metrics.lines().filter(|line| line.starts_with(counter));
            lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        });
        let before = std::mem::replace(&mut self.last, totals);
        Ok(std::array::from_fn(|index| totals[index] - before[index]))
    }
}

//! Brings the XDP program's log lines, one for each drop, into the controller's debug log.

use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use aya_log::EbpfLogger;
use lb_common::{counters::DropReason, features::Features};
use tokio::time::sleep;

use crate::runtime::task::Task;

pub struct Diagnostics {
    _reader: Task,
}

impl Diagnostics {
    /// What the program must be loaded with.
    pub fn needs() -> Option<Features> {
        tracing::enabled!(tracing::Level::DEBUG).then_some(Features::LOGS)
    }

    pub fn follow(object: &mut Ebpf) -> Result<Option<Self>> {
        if Self::needs().is_none() {
            return Ok(None);
        }
        let mut logger = EbpfLogger::init_with_logger(object, DropLog)?;
        // Polling also bounds the log under a flood: what the ring cannot hold is left out.
        let reader = async move {
            loop {
                sleep(Duration::from_millis(100)).await;
                logger.flush();
            }
        };
        Ok(Some(Self { _reader: Task::spawn(reader) }))
    }
}

struct DropLog;

impl log::Log for DropLog {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    /// A line is the reason's number, and then the packet's addresses, with IPv4 mapped.
    fn log(&self, record: &log::Record) {
        let line = record.args().to_string().replace(" ::ffff:", " ");
        let (number, packet) = line.split_once(' ').unwrap_or_default();
        let mut reasons = DropReason::OF_HOST.into_iter().chain(DropReason::OF_SERVICE);
        if let Some(reason) = reasons.find(|reason| number.parse() == Ok(*reason as u8)) {
            tracing::debug!("dropped {packet}: {}", reason.name());
        }
    }

    fn flush(&self) {}
}

//! The `[announce]` table.

use std::{sync::Arc, time::Duration};

use crate::config::{
    ConfigError, Result, ServiceConfig,
    syntax::{Table, Value, vocabulary},
};

const DEFAULT_LINGER: Duration = Duration::from_secs(2);
const LONGEST_LINGER: Duration = Duration::from_hours(24);
const LOCAL_TABLE: u32 = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Announce {
    /// The kernel's routing table that a BGP daemon reads.
    pub table: u32,
    /// How long an address is still served after its route has gone.
    pub linger: Duration,
}

pub(crate) fn read(value: Value) -> Result<Announce> {
    let table = value.as_table().ok_or_else(|| value.wrong_type("[announce], and table = 100"))?;
    table.allow_only(&vocabulary::ANNOUNCE)?;
    let number = table.require("table", "[announce]", "100")?;
    let linger = |value: Value| value.duration(Duration::ZERO..=LONGEST_LINGER);
    match number.integer(1..=u32::MAX)? {
        LOCAL_TABLE => Err(number.error(
            "is the kernel's table of this host's own addresses; write another, such as 100",
        )),
        number => {
            Ok(Announce { table: number, linger: table.get_or("linger", DEFAULT_LINGER, linger)? })
        }
    }
}

/// A cluster's services are also for members that announce.
pub(crate) fn refuse_idle_withdrawals(root: Table, services: &[Arc<ServiceConfig>]) -> Result<()> {
    match services.iter().find_map(|service| service.withdraws.as_ref()) {
        Some(at) if root.get("announce").or(root.get("cluster")).is_none() => Err(ConfigError::at(
            &at.location,
            "when_down \"withdraw\" has no route to withdraw; add [announce] to the main file, or \
             remove it",
        )),
        _ => Ok(()),
    }
}

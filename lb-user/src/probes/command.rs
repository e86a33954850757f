//! The `command` check.

use std::{net::IpAddr, time::Duration};

use lb_core::config::CommandCheck;
use tokio::sync::Semaphore;

use super::failure::{Failure, within};
use crate::runtime::child::{self, Child};

/// Thousands of backends that hang must not become thousands of processes.
static RUNNING: Semaphore = Semaphore::const_new(256);

pub async fn probe(address: IpAddr, check: &CommandCheck, limit: Duration) -> Result<(), Failure> {
    // The wait for a turn is not the backend's fault, so it is outside the limit.
    let _turn = RUNNING.acquire().await.map_err(|_| Failure::Inconclusive)?;
    let arguments = check.arguments_for(address);
    let started = Child::spawn(&arguments, |command| {
        command.env("TURNOUT_ADDRESS", address.to_string());
        command.env("TURNOUT_PORT", check.port.map(|port| port.to_string()).unwrap_or_default());
    });
    let mut child = started
        .map_err(|error| Failure::because(format!("cannot run {:?}", arguments[0]), &error))?;
    let status = within(limit, async { Ok(child.0.wait().await?) }).await?;
    child::fault(status).map_or(Ok(()), |fault| Err(Failure::Backend(fault)))
}

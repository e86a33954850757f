//! One primary at a time, backends that are found rather than listed, and having none.
//!
//! `client -- router -- balancer, web-1...`

mod host_names;
mod incumbent;
mod redis;
mod roles;
mod sentinel;
mod when_down;

use std::{
    io::ErrorKind,
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{Node, Turnout, wait_until};

use crate::support::json::items;

/// Less than TCP waits to repeat a SYN, so only an answer to the first counts.
const AT_ONCE: Duration = Duration::from_millis(900);

/// Why a new connection fails, if it does.
fn connect(client: &Node, service: SocketAddr) -> Result<Result<(), ErrorKind>> {
    let outcome = client.enter(|| Ok(TcpStream::connect_timeout(&service, AT_ONCE)))?;
    Ok(outcome.map(drop).map_err(|error| error.kind()))
}

fn assert_refuses(client: &Node, service: SocketAddr) -> Result<()> {
    for _ in 0..5 {
        assert_eq!(connect(client, service)?, Err(ErrorKind::ConnectionRefused), "{service}");
    }
    Ok(())
}

/// Returns once the backends that `counts` picks are exactly `names`, which are in order.
fn wait_for_backends(
    turnout: &Turnout,
    service: &str,
    names: &[impl AsRef<str>],
    counts: fn(&Value) -> bool,
) -> Result<()> {
    let (names, mut status) = (Vec::from_iter(names.iter().map(AsRef::as_ref)), Value::Null);
    wait_until(&format!("{service} has {names:?}"), || {
        status = turnout.service(service)?;
        let picked = items(&status["backends"]).filter(|backend| counts(backend));
        let mut picked: Vec<_> = picked.filter_map(|backend| backend["name"].as_str()).collect();
        picked.sort_unstable();
        Ok(picked == names)
    })
    .with_context(|| status.to_string())
}

fn has_slots(backend: &Value) -> bool {
    backend["slots"] != 0
}

fn wait_for_primary(turnout: &Turnout, service: &str, name: Option<&str>) -> Result<()> {
    wait_for_backends(turnout, service, name.as_slice(), has_slots)
}

//! The log's three forms.

use std::{os::unix::net::UnixDatagram, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{MinimalLab, Turnout};

use super::{ODD_NAME, failing_service, file};
use crate::support::assert_refused;

#[test]
fn an_event_is_a_line_an_object_or_a_journal_entry() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let mut turnout = Turnout::started(balancer, &file(&failing_service(ODD_NAME, 81)))?;
    let message = format!("{ODD_NAME}: {ODD_NAME} is down: ");
    let text = turnout.log();
    let line = text.lines().find(|line| line.contains(&message)).context(text.clone())?;
    assert!(line.contains("Z  WARN ") && line.ends_with("connection refused"), "{line}");

    turnout.kill();
    turnout.start_with("--log-format JSON")?;
    let log = turnout.log();
    let lines: Vec<Value> = log.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let event = lines.iter().find(|line| line["event"] == "backend").context(log)?;
    let fields = ["level", "service", "backend", "state"].map(|key| &event[key]);
    assert_eq!(fields, ["WARN", ODD_NAME, ODD_NAME, "down"]);
    assert!(event["message"].as_str().is_some_and(|text| text.starts_with(&message)));

    // The node's `/run` is its own, so this socket is all the journald that it has.
    turnout.kill();
    let to_journal = format!("run {} --log-format journal", turnout.file());
    assert_refused(&turnout.try_run(&to_journal)?, &["cannot reach journald"]);
    balancer.run("mkdir -p /run/systemd/journal")?;
    let journal = balancer.enter(|| Ok(UnixDatagram::bind("/run/systemd/journal/socket")?))?;
    journal.set_read_timeout(Some(Duration::from_secs(60)))?;
    let controller = turnout.spawn(&to_journal)?;
    let mut buffer = [0; 4096];
    let entry = loop {
        let length = journal.recv(&mut buffer)?;
        match String::from_utf8_lossy(&buffer[..length]) {
            entry if entry.contains(&message) => break entry.into_owned(),
            _ => {}
        }
    };
    for (name, value) in
        [("PRIORITY", "4"), ("SYSLOG_IDENTIFIER", "turnout"), ("SERVICE", ODD_NAME)]
    {
        // The binary form of a field: its length lies between its name and its value.
        let length = (value.len() as u64).to_le_bytes();
        let field = format!("{name}\n{}{value}\n", String::from_utf8_lossy(&length));
        assert!(entry.contains(&field), "{field:?} is missing from {entry:?}");
    }
    assert_eq!(controller.log(), "");
    Ok(())
}

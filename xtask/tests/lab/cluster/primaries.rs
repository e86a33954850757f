//! Backends that register themselves, and the primary among them.

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{Members, Process, Signal, wait_until};

use super::{BACKENDS, Held, LONG_LEASE, SHORT_LEASE, names, start, wait_for_table, web};
use crate::support::assert_refused;

fn register(rig: &Members, backend: usize, lease: &str) -> Result<Process> {
    let node = &rig.lab.backends[backend];
    node.write("/run/lab/own.toml", format!("{}{lease}", rig.etcd.table()))?;
    let line =
        format!("turnout cluster register web {} --config /run/lab/own.toml", BACKENDS[backend]);
    let process = node.spawn(&line)?;
    wait_until("it has registered", || Ok(process.log().contains("registered")))?;
    Ok(process)
}

#[test]
fn registered_backends_come_and_go_and_the_earliest_is_the_primary() -> Result<()> {
    let (mut rig, _servers) = start(SHORT_LEASE)?;
    rig.apply(&web("registered", ""))?;
    let node = &rig.lab.backends[0];
    assert_refused(
        &node.try_run(&rig.command(node, "register wbe 10.0.0.11")?)?,
        &["wbe", "it has: web"],
    );

    let mut doomed = register(&rig, 0, SHORT_LEASE)?;
    wait_for_table(&rig.members, &BACKENDS[..1])?;
    let mut held = Held::open(&rig.lab.client)?;
    let (mut earliest, _later) = (register(&rig, 2, LONG_LEASE)?, register(&rig, 1, LONG_LEASE)?);
    wait_for_table(&rig.members, &BACKENDS)?;
    assert_eq!(held.ask()?, "web-1");
    doomed.signal(Signal::SIGKILL)?;
    wait_for_table(&rig.members, &BACKENDS[1..])?;
    assert_eq!(rig.members[0].backend("web", BACKENDS[0])?["state"], "draining");
    assert_eq!(held.ask()?, "web-1");

    let failover = rig.try_apply(&web("registered", "scheduler = 'failover'"), "--force")?;
    assert_eq!(failover.code, Some(0), "{failover:?}");
    wait_for_table(&rig.members, &BACKENDS[2..])?;
    assert_eq!(Held::open(&rig.lab.client)?.ask()?, "web-3");

    // The controller of lb-3 exits, but its data plane goes on sending to the old primary.
    rig.members[2].signal(Signal::SIGTERM)?;
    rig.members[2].finish()?;
    earliest.signal(Signal::SIGTERM)?;
    assert_eq!(earliest.finish()?.code, Some(0));
    let mut status = Value::Null;
    wait_until("there is a new primary", || {
        status = rig.members[0].status()?;
        Ok(status["services"][0]["primary"] == BACKENDS[1])
    })?;
    assert!(!names(&status["cluster"]).contains(&"lb-3"), "{status}");
    assert_eq!(Held::open(&rig.lab.client)?.ask()?, "web-2");

    // There is no fail-back, nor does a member that returns choose for itself.
    let _first_in_file = register(&rig, 0, LONG_LEASE)?;
    rig.members[2].start()?;
    rig.members[2].wait_for_state("web", BACKENDS[0], "up")?;
    wait_for_table(&rig.members, &BACKENDS[1..2])
}

//! Each of the soak's checks fails when it should.

use std::{sync::atomic::Ordering, time::Duration};

use anyhow::Result;
use lb_common::counters::{CounterId, DropReason};
use xtask::lab::wait_until;

use super::{Counts, Footprint, Soak, WAYS, wait_until_empty};
use crate::connections::rig::pinned::{self, Words};

#[track_caller]
fn assert_fails(outcome: Result<()>, words: &str) {
    let error = format!("{:#}", outcome.expect_err(words));
    assert!(error.contains(words), "{error}");
}

#[test]
fn wrong_counts_leftovers_and_lost_entries_are_noticed() -> Result<()> {
    let mut soak = Soak::start(WAYS[0], 0)?;
    let host = soak.storm.rig.lab.balancer.clone();
    let audit = |soak: &mut Soak| soak.ledger.audit(&soak.storm, None);
    audit(&mut soak)?;

    let counters = Words::open(&host, "counters")?;
    let events = |id: CounterId| &counters.all()[id.0 as usize * 2 + 1];
    events(CounterId::PASSED).fetch_add(10_000, Ordering::Relaxed);
    assert_fails(audit(&mut soak), "frames as received");
    events(CounterId::PASSED).fetch_sub(10_000, Ordering::Relaxed);
    events(CounterId::HOST.drops(DropReason::Malformed)).fetch_add(1, Ordering::Relaxed);
    assert_fails(audit(&mut soak), "dropped as malformed");
    assert_fails(Counts::of(&soak.storm.rig)?.check_reasons(), "lack a reason");

    let before = Footprint::of(&soak.storm.rig)?;
    let _commands = [soak.storm.rig.connect()?, soak.storm.rig.connect()?];
    host.run(&format!("mkdir {}/maps-9", pinned::DIR))?;
    let after = Footprint::of(&soak.storm.rig)?;
    assert_fails(after.check_since(&before), "the controller grew");
    assert_fails(after.check_leftovers_since(&before), "leftovers grew");
    host.run(&format!("rmdir {}/maps-9", pinned::DIR))?;

    soak.storm.rig.reload(|config| config.set("scheduler", "'round-robin'"))?;
    wait_until("a client is recorded", || Ok(soak.storm.rig.count("tracked_flows")? > 0))?;
    assert_fails(wait_until_empty(&soak.storm.rig, Duration::from_millis(100)), "tables empty");
    let buckets = Words::open(&host, "buckets")?;
    let erased = (0..50).try_for_each(|_| {
        buckets.all().iter().for_each(|entry| entry.store(0, Ordering::Relaxed));
        soak.storm.pause_up_to(Duration::from_millis(400));
        soak.storm.change(false)?;
        audit(&mut soak)
    });
    assert_fails(erased, "a conversation broke");
    Ok(())
}

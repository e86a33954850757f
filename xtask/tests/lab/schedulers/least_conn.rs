//! `least-conn`, and the counts that it goes by.

use std::thread;

use anyhow::Context;
use xtask::lab::wait_until;

use super::*;
use crate::{
    connections::rig::{all_talk, split},
    support::json::{items, number},
};

direct_and_nat!(a_newcomer_is_filled_up_in_a_burst, counts_return_to_zero);

fn wait_for_counts(rig: &Rig, expected: &[u64]) -> Result<()> {
    let mut counts = Vec::new();
    wait_until("the counts agree", || {
        let service = rig.service()?;
        counts = items(&service["backends"])
            .map(|it| number(&it["connections"]))
            .collect::<Result<_>>()?;
        Ok(counts == expected)
    })
    .with_context(|| format!("{counts:?}, not {expected:?}"))
}

fn a_newcomer_is_filled_up_in_a_burst(forward: &str) -> Result<()> {
    let mut rig = Rig::start(config(forward, "least-conn", &[1, 2, 1]).without(3))?;
    let held = rig.open(Transport::Tcp, 300)?;
    assert_eq!(counts(&backends(&held)), [100, 200]);
    rig.reload(|config| config.weigh(3, 1))?;

    let burst = |each| -> Result<Vec<Conversation>> {
        let (first, second) = thread::scope(|scope| {
            let other = scope.spawn(|| rig.open(Transport::Tcp, each));
            (rig.open(Transport::Tcp, each), other.join().unwrap())
        });
        Ok(first?.into_iter().chain(second?).collect())
    };
    let filling = burst(50)?;
    assert_eq!(counts(&backends(&filling)), [0, 0, 100]);
    // Two CPUs that choose at the same moment may choose alike.
    let shared = counts::<3>(&backends(&burst(200)?));
    assert!(
        shared.iter().zip([100, 200, 100]).all(|(got, due)| got.abs_diff(due) <= 2),
        "{shared:?}"
    );
    all_talk(&held)
}

fn counts_return_to_zero(forward: &str) -> Result<()> {
    let mut rig = Rig::start(config(forward, "least-conn", &[1, 1]))?;
    let (first, second) = split(rig.open(Transport::Tcp, 40)?, 1);
    rig.restart()?;
    wait_for_counts(&rig, &[20, 20])?;
    drop(first);
    wait_for_counts(&rig, &[0, 20])?;
    let refilled = rig.open(Transport::Tcp, 20)?;
    assert_eq!(counts(&backends(&refilled)), [20, 0]);

    // Packets count while no controller runs.
    rig.turnout.kill();
    second.into_iter().try_for_each(Conversation::reset)?;
    rig.turnout.start()?;
    wait_for_counts(&rig, &[20, 0])?;
    drop(refilled);
    wait_for_counts(&rig, &[0, 0])?;

    rig.reload(Config::short_idle_timeout)?;
    let _silent = (rig.open(Transport::Tcp, 10)?, rig.open(Transport::Udp, 10)?);
    assert_ne!(rig.backend(1)?["connections"], 0);
    wait_for_counts(&rig, &[0, 0])
}

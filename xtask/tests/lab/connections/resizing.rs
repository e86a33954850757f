//! Changes that need new maps: a larger image, more counters, or another `max_flows`.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use xtask::lab::{Signal, wait_until};

use super::rig::{
    Config, Crowd, Rig, Transport, all_talk, outwait_short_idle_timeout,
    pinned::{self, Words},
};
use crate::support::{
    assert_refused,
    json::{items, number},
};

/// Changes the file so that, in each round, the map must be larger than in the one before.
type Growth = fn(Config, u32) -> Config;

const ROUNDS: u32 = 5;
const GROWTHS: [(&str, Growth); 3] = [
    ("buckets", |config, round| config.top_level("max_flows", 16_384 << round)),
    ("counters", |config, round| config.other_services(40 * 3_u16.pow(round), 7)),
    ("image", |config, _| config.other_services(4, 1_048_573)),
];

fn packets_by_backend(rig: &Rig) -> Result<Vec<u64>> {
    items(&rig.service()?["backends"]).map(|backend| number(&backend["packets"])).collect()
}

/// Kills the controller within `longest` of its beginning to build new maps, and returns
/// whether that left the switch unfinished.
fn kill_while_switching(rig: &mut Rig, longest: Duration) -> Result<bool> {
    let balancer = rig.lab.balancer.clone();
    let before = pinned::link_and_program(&balancer)?;
    rig.turnout.signal(Signal::SIGHUP)?;
    wait_until("the reload begins", || {
        Ok(pinned::is_switching(&balancer)? || pinned::link_and_program(&balancer)? != before)
    })?;
    thread::sleep(longest.mul_f64(fastrand::f64()));
    rig.turnout.kill();
    pinned::is_switching(&balancer)
}

#[test]
fn a_kill_at_any_moment_of_a_growing_reload_breaks_nothing() -> Result<()> {
    let mut rig = Rig::start(Config::new(3).top_level("max_flows", 8192))?;
    let balancer = rig.lab.balancer.clone();
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    rig.turnout.run("drain web-1")?;
    let started = Instant::now();
    rig.restart()?;
    let one_start = started.elapsed();

    let (mut packets, mut unfinished) = (packets_by_backend(&rig)?, 0);
    for round in 0..ROUNDS {
        for (map, grow) in GROWTHS {
            let size = Words::open(&balancer, map)?.all().len();
            rig.edit(|config| grow(config, round))?;
            unfinished += u32::from(kill_while_switching(&mut rig, one_start)?);
            crowd.wait_for_round()?;

            // The next one is killed too, as it tidies up and takes over.
            let next = rig.turnout.spawn(&format!("run {}", rig.turnout.file()))?;
            thread::sleep(one_start.mul_f64(fastrand::f64()));
            drop(next);
            rig.turnout.start()?;

            assert!(Words::open(&balancer, map)?.all().len() > size, "{map} in round {round}");
            assert!(!pinned::is_switching(&balancer)?);
            let before = std::mem::replace(&mut packets, packets_by_backend(&rig)?);
            assert!(before.iter().zip(&packets).all(|(a, b)| a <= b), "{before:?} {packets:?}");
            rig.reload(|config| config.other_services(0, 0))?;
        }
    }
    eprintln!("{unfinished} kills left a switch unfinished; a start took {one_start:?}");
    assert!(unfinished > 0);
    crowd.finish()?.assert_unbroken();
    Ok(())
}

#[test]
fn growing_max_flows_keeps_the_flows() -> Result<()> {
    let mut rig = Rig::start(Config::new(3).top_level("max_flows", 8192))?;
    rig.turnout.run("drain web-1")?;
    // Opened on moving slots, so only their entries keep them.
    let silent = rig.open(Transport::Tcp, 200)?;
    let flows = rig.flows("")?;
    assert!(!flows.is_empty());

    let crowd = Crowd::start(&rig, Transport::Tcp, 100, Duration::from_millis(1))?;
    for max_flows in [16_384, 131_072, 2_097_152] {
        rig.reload(|config| config.top_level("max_flows", max_flows))?;
        assert_eq!(rig.turnout.status()?["flow_table"]["capacity"], max_flows);
        let kept = rig.flows("")?;
        assert!(flows.iter().all(|flow| kept.contains(flow)));
    }
    crowd.finish()?.assert_unbroken();
    all_talk(&silent)
}

/// While the table is copied nothing can be recorded, so new connections go to `previous`.
#[test]
fn changing_max_flows_just_as_a_move_ends_breaks_no_new_connection() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).short_idle_timeout().top_level("max_flows", 1 << 22))?;
    let crowd = Crowd::start(&rig, Transport::Tcp, 1, Duration::from_micros(200))?;
    rig.turnout.run("drain web-1")?;
    rig.turnout.kill();
    outwait_short_idle_timeout();
    rig.edit(|config| config.top_level("max_flows", 1 << 21))?;
    rig.turnout.start()?;
    rig.wait_until_nothing_moves()?;
    crowd.finish()?.assert_unbroken();
    Ok(())
}

#[test]
fn shrinking_max_flows_below_what_is_tracked_needs_force() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).set("track", "'always'"))?;
    let mut connections = rig.open(Transport::Tcp, 50)?;
    rig.reload(|config| config.top_level("max_flows", 8192))?;
    assert_eq!(rig.count("tracked_flows")?, 50);

    rig.edit(|config| config.top_level("max_flows", 8))?;
    let plan = rig.turnout.json("plan")?;
    assert_eq!(plan["needs_force"], true);
    assert_eq!(plan["breakages"][0], "42 tracked flows would not fit in `max_flows`");
    assert_refused(&rig.turnout.try_run("reload")?, &["42 tracked flows", "max_flows", "--force"]);
    // The table that stays must record again.
    connections.extend(rig.open(Transport::Tcp, 10)?);
    assert_eq!(rig.count("tracked_flows")?, 60);

    rig.turnout.kill();
    let run = format!("run {}", rig.turnout.file());
    assert_refused(&rig.turnout.try_run(&run)?, &["52 tracked flows", "--force"]);
    rig.edit(|config| config.top_level("max_flows", 8192))?;
    rig.turnout.start()?;
    all_talk(&connections)?;

    rig.edit(|config| config.top_level("max_flows", 8))?;
    rig.turnout.run("reload --force")?;
    let table = &rig.turnout.status()?["flow_table"];
    assert_eq!((number(&table["entries"])?, number(&table["capacity"])?), (8, 8));
    Ok(())
}

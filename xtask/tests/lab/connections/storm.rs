//! Everything at once: random changes, floods and kills, under thousands of connections.

use std::{collections::BTreeSet, env, sync::atomic::Ordering, thread, time::Duration};

use anyhow::{Context, Result};
use xtask::lab::{Family, SEED_VARIABLE, Signal, wait_until};

use super::rig::{Background, Config, Crowd, Flood, Rig, Transport, name, pinned::Words};

pub const BACKENDS: u8 = 6;
const HELD: usize = 2000;
const CHANGES: usize = 50;
const CHANGES_PER_KILL: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Change {
    Add(u16),
    Remove,
    Reweigh(u16),
    Drain,
    Enable,
    Fail,
    Recover,
}

pub struct Storm {
    pub rig: Rig,
    pub random: fastrand::Rng,
    drained: BTreeSet<u8>,
    pub failing: BTreeSet<u8>,
    /// A failed check moves UDP flows at once, by design.
    flaps: bool,
    pub changes: usize,
}

impl Storm {
    pub fn new(config: Config, flaps: bool) -> Result<Self> {
        let seed = env::var(SEED_VARIABLE).map_or(Ok(1), |seed| seed.parse())?;
        let rig = Rig::start(config.without(BACKENDS))?;
        let (drained, failing) = Default::default();
        Ok(Self {
            rig,
            random: fastrand::Rng::with_seed(seed),
            drained,
            failing,
            flaps,
            changes: 0,
        })
    }

    pub fn rage(&mut self, changes: usize) -> Result<()> {
        for _ in 0..changes {
            self.change((self.changes + 1).is_multiple_of(CHANGES_PER_KILL))?;
            self.pause_up_to(Duration::from_millis(400));
        }
        Ok(())
    }

    pub fn change(&mut self, kill: bool) -> Result<()> {
        self.changes += 1;
        let (backend, change) = self.pick();
        let what = format!("change {}: {change:?} {}", self.changes, name(backend));
        self.apply(backend, change, kill).context(what)
    }

    /// Leaves at least one backend that takes new flows.
    fn pick(&mut self) -> (u8, Change) {
        let backend = self.random.u8(1..=BACKENDS);
        let weight = self.random.u16(1..=5);
        if !self.rig.config.lists(backend) {
            return (backend, Change::Add(weight));
        }
        let is_working = |other: u8| {
            self.rig.config.lists(other)
                && !self.drained.contains(&other)
                && !self.failing.contains(&other)
        };
        let is_spare = (1..=BACKENDS).any(|other| other != backend && is_working(other));
        let (drained, failing) = (self.drained.contains(&backend), self.failing.contains(&backend));
        let possible = [
            (Change::Reweigh(weight), true),
            (Change::Remove, is_spare),
            (Change::Drain, is_spare && !drained),
            (Change::Enable, drained),
            (Change::Fail, is_spare && !failing && self.flaps),
            (Change::Recover, failing),
        ];
        let possible: Vec<_> = possible.into_iter().filter(|(_, possible)| *possible).collect();
        (backend, possible[self.random.usize(..possible.len())].0)
    }

    fn apply(&mut self, backend: u8, change: Change, kill: bool) -> Result<()> {
        match change {
            Change::Add(weight) | Change::Reweigh(weight) => {
                self.rig.edit(|config| config.weigh(backend, weight))?;
                self.reload(kill)?;
            }
            Change::Remove => {
                self.rig.edit(|config| config.without(backend))?;
                self.reload(kill)?;
                self.drained.remove(&backend);
            }
            Change::Drain => {
                self.rig.turnout.run(&format!("drain {}", name(backend)))?;
                self.drained.insert(backend);
            }
            Change::Enable => {
                self.rig.turnout.run(&format!("enable {}", name(backend)))?;
                self.drained.remove(&backend);
            }
            Change::Fail => {
                self.rig.turn(backend, false)?;
                self.failing.insert(backend);
            }
            Change::Recover => {
                self.rig.turn(backend, true)?;
                self.failing.remove(&backend);
            }
        }
        if kill { self.kill_for_a_moment() } else { Ok(()) }
    }

    pub fn kill_for_a_moment(&mut self) -> Result<()> {
        self.rig.turnout.kill();
        self.pause_up_to(Duration::from_millis(500));
        self.rig.turnout.start()
    }

    /// For a kill, returns at about the time that the reload is under way.
    fn reload(&mut self, kill: bool) -> Result<()> {
        if !kill {
            return self.rig.turnout.run("reload").map(drop);
        }
        self.rig.turnout.signal(Signal::SIGHUP)?;
        self.pause_up_to(Duration::from_millis(2));
        Ok(())
    }

    pub fn pause_up_to(&mut self, longest: Duration) {
        thread::sleep(longest.mul_f64(self.random.f64()));
    }

    /// Two waves of floods. Slots finish moving only in the lull after each, since a full table
    /// restarts their clocks. `at_flood` runs at the height of each.
    fn rage_with_floods(&mut self, at_flood: impl Fn(&Rig) -> Result<()>) -> Result<Crowd> {
        let crowd = Crowd::start(&self.rig, Transport::Tcp, HELD, Duration::from_millis(8))?;
        for _ in 0..2 {
            let flood = Flood::start(&self.rig.lab, Family::V4)?;
            self.rage(CHANGES / 2 - 5)?;
            at_flood(&self.rig)?;
            eprintln!("the floods sent {} packets", flood.stop()?.packets);
            self.rage(5)?;
            // A few may wait for good, behind a bucket that real connections fill.
            wait_until("most slots have moved", || Ok(self.rig.count("moving_slots")? < 50))?;
        }
        Ok(crowd)
    }
}

fn small_flow_table() -> Config {
    Config::new(BACKENDS).short_idle_timeout().top_level("max_flows", 8192)
}

#[test]
fn no_connection_breaks_through_changes_floods_and_kills() -> Result<()> {
    let mut storm = Storm::new(small_flow_table(), true)?;
    let crowd = storm.rage_with_floods(|rig| {
        let failed = rig.count("failed_records")?;
        wait_until("the full table makes slots wait", || {
            Ok(rig.count("failed_records")? > failed && rig.count("waiting_slots")? > 0)
        })?;
        let status = rig.turnout.run("status")?;
        eprintln!("{status}");
        assert!(status.contains("had to wait for room in the flow table"));
        Ok(())
    })?;
    crowd.finish()?.assert_unbroken();
    eprintln!("{} records failed", storm.rig.count("failed_records")?);
    storm.rig.wait_until_settled()
}

#[test]
fn the_same_storm_breaks_connections_when_records_do_not_last() -> Result<()> {
    let mut storm = Storm::new(small_flow_table(), true)?;
    let balancer = &storm.rig.lab.balancer;
    let buckets = Words::open(balancer, "buckets")?;
    let eraser = Background::start(balancer, Duration::from_millis(10), buckets, |buckets| {
        buckets.all().iter().for_each(|entry| entry.store(0, Ordering::Relaxed));
        Ok(())
    });
    let tally = storm.rage_with_floods(|_| Ok(()))?.stop()?;
    eraser.stop()?;

    let (held, newcomers) = (tally.broken_held.len(), tally.broken_newcomers.len());
    eprintln!("{held} of {HELD} held and {newcomers} of {} new connections broke", tally.newcomers);
    assert!(held > HELD / 4 && newcomers > 0);
    Ok(())
}

/// Without floods and flaps, which may move a UDP flow.
#[test]
fn no_udp_flow_moves_through_changes_and_kills() -> Result<()> {
    let mut storm =
        Storm::new(Config::new(BACKENDS).short_idle_timeout().set("forward", "'ipip'"), false)?;
    let crowd = Crowd::start(&storm.rig, Transport::Udp, 500, Duration::from_millis(20))?;
    storm.rage(CHANGES)?;
    storm.rig.wait_until_nothing_moves()?;
    assert!(storm.rig.count("tracked_flows")? > 0);
    crowd.finish()?.assert_unbroken();
    storm.rig.wait_until_settled()
}

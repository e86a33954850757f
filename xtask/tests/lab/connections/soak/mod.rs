//! `cargo xtask soak`: a storm for each way of forwarding, side by side, for a long time.

mod counts;
mod footprint;
mod ledger;
mod losses;
mod sabotage;

use std::{
    collections::BTreeMap,
    env, fmt, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{Family, SOAK_VARIABLE, Signal, Subnet, wait_until, wait_until_within};

use self::{counts::Counts, footprint::Footprint, ledger::Ledger};
use super::{
    rig::{Config, Flood, Rig, is_settled, name},
    storm::{BACKENDS, Storm},
};
use crate::support::json::items;

const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A flood fills a table of either size.
const MAX_FLOWS: [u32; 2] = [8192, 16_384];
const SCHEDULERS: [&str; 6] =
    ["maglev", "ring", "round-robin", "random", "least-conn", "two-choices"];
/// A flood's handshakes last a minute in NAT's table.
const EMPTYING: Duration = Duration::from_secs(120);
/// The kernel may report a carrier this late.
const CARRIER_DELAY: Duration = Duration::from_millis(1100);

/// `forward`, and the family of the backends' addresses.
#[derive(Clone, Copy)]
struct Way(&'static str, Family);

const WAYS: [Way; 7] = [
    Way("l2", Family::V4),
    Way("ipip", Family::V4),
    Way("gue", Family::V4),
    Way("gre", Family::V6),
    Way("full-nat", Family::V4),
    Way("dnat", Family::V4),
    Way("dnat", Family::V6),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    /// To one backend.
    Change,
    ChangeAndKill,
    Reschedule,
    /// Other services come or go, which takes new maps and a new program.
    Rebuild,
    RebuildAndKill,
    ResizeTable,
    Flap,
    /// With changes under it.
    Flood,
    /// Long enough for slots to settle.
    Lull,
}

/// With how often each is drawn.
const STEPS: [(Step, usize); 9] = [
    (Step::Change, 70),
    (Step::ChangeAndKill, 5),
    (Step::Reschedule, 4),
    (Step::Rebuild, 1),
    (Step::RebuildAndKill, 1),
    (Step::ResizeTable, 1),
    (Step::Flap, 4),
    (Step::Flood, 3),
    (Step::Lull, 3),
];

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn every_mode_lasts() -> Result<()> {
    let time = Duration::from_secs(env::var(SOAK_VARIABLE)?.parse()?);
    let run = |nth, way| {
        let outcome = Soak::start(way, nth).and_then(|soak| soak.run(time));
        // At once, since the others go on.
        println!("{way}: {}", outcome.as_ref().map_or_else(|it| format!("{it:#}"), String::clone));
        outcome.is_ok()
    };
    let passed = thread::scope(|scope| {
        let soaks =
            Vec::from_iter((0..).zip(WAYS).map(|(n, way)| scope.spawn(move || run(n, way))));
        soaks.into_iter().filter_map(|soak| soak.join().ok()).filter(|passed| *passed).count()
    });
    ensure!(passed == WAYS.len(), "only {passed} of {} passed", WAYS.len());
    Ok(())
}

impl Way {
    fn is_nat(self) -> bool {
        self.0.ends_with("nat")
    }

    fn client_families(self) -> Vec<Family> {
        if self.0 == "dnat" { vec![self.1] } else { Family::BOTH.into() }
    }

    fn config(self) -> Config {
        Config::new(BACKENDS)
            .listen(&self.client_families())
            .backend_family(self.1)
            .check(Duration::from_millis(300), 1)
            .top_level("max_flows", MAX_FLOWS[0])
            .set("forward", format!("'{}'", self.0))
            .set("idle_timeout", format!("'{IDLE_TIMEOUT:?}'"))
            // A cut is meant to break connections.
            .set("drain_timeout", "'365d'")
            .set("down_grace", "'365d'")
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} to {:?}", self.0, self.1)
    }
}

struct Soak {
    way: Way,
    ledger: Ledger,
    storm: Storm,
    steps: BTreeMap<Step, usize>,
    has_other_services: bool,
}

impl Soak {
    /// Each `salt` makes another storm of the same seed.
    fn start(way: Way, salt: u64) -> Result<Self> {
        let mut storm = Storm::new(way.config(), true)?;
        storm.random = fastrand::Rng::with_seed(storm.random.u64(..) ^ salt);
        let lab = &storm.rig.lab;
        for backend in lab.backends.iter().filter(|_| way.0 == "dnat") {
            let (clients, via) = (Subnet::CLIENTS.prefix(way.1), lab.balancer.address.of(way.1));
            backend.run(&format!("ip route add {clients} via {via}"))?;
        }
        let ledger = Ledger::open(way, &storm.rig)?;
        Ok(Self { way, ledger, storm, steps: BTreeMap::new(), has_other_services: false })
    }

    fn run(mut self, time: Duration) -> Result<String> {
        let first = Footprint::of(&self.storm.rig)?;
        self.rage_for(time / 2, |_| true)?;
        // A restart would hide a leak.
        let spares = |step| !matches!(step, Step::ChangeAndKill | Step::RebuildAndKill);
        for step in [Step::Rebuild, Step::Rebuild, Step::ResizeTable, Step::Flap] {
            self.take(step)?;
        }
        self.rage_for(time / 8, spares)?;
        let before = self.rage_for(time / 8, spares)?;
        let between = self.rage_for(time / 8, spares)?.memory_kib;
        let after = self.rage_for(time / 8, spares)?;
        println!("{}: {:?} KiB", self.way, [before.memory_kib, between, after.memory_kib]);

        self.storm.rig.reload(|config| config.set("scheduler", "'least-conn'"))?;
        let Self { ledger, storm, steps, .. } = self;
        let tally = ledger.close(&storm)?;
        wait_until_empty(&storm.rig, EMPTYING)?;
        Counts::of(&storm.rig)?.check_reasons()?;
        let figures = format!("{steps:?}\n  {tally:?}\n  from {before:?}\n  to {after:?}");
        after
            .check_since(&before)
            .and(after.check_leftovers_since(&first))
            .context(figures.clone())?;
        Ok(format!("passed\n  {figures}"))
    }

    /// Returns the footprint at its end, but with the least memory between any two steps: a leak
    /// raises that, while the peaks come and go.
    fn rage_for(&mut self, time: Duration, allows: fn(Step) -> bool) -> Result<Footprint> {
        let allowed = STEPS.into_iter().filter(|(step, _)| allows(*step));
        let urn = Vec::from_iter(allowed.flat_map(|(step, times)| vec![step; times]));
        let (started, mut least_memory) = (Instant::now(), u64::MAX);
        while started.elapsed() < time || self.has_other_services {
            let random = &mut self.storm.random;
            let others_leave = self.has_other_services && random.u8(..4) == 0;
            let step = if others_leave { Step::Rebuild } else { urn[random.usize(..urn.len())] };
            self.take(step)?;
            least_memory = least_memory.min(self.storm.rig.turnout.memory_kib()?);
        }
        let mut footprint = Footprint::of(&self.storm.rig)?;
        footprint.memory_kib = footprint.memory_kib.min(least_memory);
        Ok(footprint)
    }

    fn take(&mut self, step: Step) -> Result<()> {
        *self.steps.entry(step).or_default() += 1;
        let what = format!("step {}, {step:?}", self.steps.values().sum::<usize>());
        let mut outage = None;
        let done = match step {
            Step::Change | Step::ChangeAndKill => self.storm.change(step == Step::ChangeAndKill),
            Step::Reschedule => self.reschedule(),
            Step::Rebuild | Step::RebuildAndKill => self.rebuild(step == Step::RebuildAndKill),
            Step::ResizeTable => self.resize_table(),
            Step::Flap => self.flap().map(|time| outage = Some(time)),
            Step::Flood => self.flood(),
            Step::Lull => self.lull(),
        };
        self.storm.pause_up_to(Duration::from_secs(2));
        done.and_then(|()| self.ledger.audit(&self.storm, outage)).context(what)
    }

    /// Half of the time, one that records no flow.
    fn reschedule(&mut self) -> Result<()> {
        let random = &mut self.storm.random;
        let nth = if random.bool() { 0 } else { random.usize(..SCHEDULERS.len()) };
        self.storm.rig.reload(|config| config.set("scheduler", format!("'{}'", SCHEDULERS[nth])))
    }

    fn rebuild(&mut self, kill: bool) -> Result<()> {
        self.has_other_services ^= true;
        let (storm, count) = (&mut self.storm, if self.has_other_services { 20 } else { 0 });
        storm.rig.edit(|config| config.other_services(count, 65_537))?;
        if !kill {
            return storm.rig.turnout.run("reload").map(drop);
        }
        storm.rig.turnout.signal(Signal::SIGHUP)?;
        storm.pause_up_to(Duration::from_millis(600));
        storm.kill_for_a_moment()
    }

    fn resize_table(&mut self) -> Result<()> {
        let rig = &mut self.storm.rig;
        let is_small = rig.turnout.status()?["flow_table"]["capacity"] == MAX_FLOWS[0];
        let resize = |rig: &mut Rig, is_large: bool| {
            rig.edit(|config| config.top_level("max_flows", MAX_FLOWS[usize::from(is_large)]))
        };
        resize(rig, is_small)?;
        let reload = rig.turnout.try_run("reload")?;
        if reload.code == Some(0) {
            return Ok(());
        }
        ensure!(!is_small && reload.stderr.contains("would not fit"), "{reload:?}");
        resize(rig, true)
    }

    /// Returns how long the link was down, once the backends are back.
    fn flap(&mut self) -> Result<Duration> {
        let (storm, began) = (&mut self.storm, Instant::now());
        storm.rig.lab.set_plugged(&storm.rig.lab.balancer, false)?;
        storm.pause_up_to(Duration::from_secs(2));
        storm.rig.lab.set_plugged(&storm.rig.lab.balancer, true)?;
        let outage = began.elapsed();
        thread::sleep(CARRIER_DELAY);
        let is_back = |backend: &Value| {
            backend["reason"].is_null() || storm.failing.iter().any(|&n| backend["name"] == name(n))
        };
        wait_until("the backends are back", || {
            Ok(items(&storm.rig.service()?["backends"]).all(is_back))
        })?;
        Ok(outage)
    }

    fn flood(&mut self) -> Result<()> {
        let family = self.storm.random.choice(self.way.client_families()).context("no clients")?;
        let flood = Flood::start(&self.storm.rig.lab, family)?;
        (0..3).try_for_each(|_| self.take(Step::Change))?;
        flood.stop().map(drop)
    }

    fn lull(&mut self) -> Result<()> {
        for _ in 0..IDLE_TIMEOUT.as_secs() + 2 {
            thread::sleep(Duration::from_secs(1));
            self.ledger.audit(&self.storm, None)?;
        }
        Ok(())
    }
}

/// With the clients gone, no entry, connection or removed backend may stay.
fn wait_until_empty(rig: &Rig, patience: Duration) -> Result<()> {
    let mut status = Value::Null;
    wait_until_within(patience, "the tables empty", || {
        thread::sleep(patience / 100);
        status = rig.turnout.status()?;
        let mut backends = items(&status["services"]).flat_map(|it| items(&it["backends"]));
        let lingers = |it: &Value| it["removed"] == true || it["connections"].as_u64() > Some(0);
        Ok(is_settled(&status) && !backends.any(lingers))
    })
    .with_context(|| format!("{status:#}"))
}

//! `cargo xtask soak`: a storm for each way of forwarding, side by side, for a long time.

use std::{
    env, fs, mem, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{Family, SERVICE, SOAK_VARIABLE, Subnet, wait_until_within};

use super::{
    rig::{Config, Conversation, Crowd, Flood, PORT, Rig, Transport, all_talk, number, pinned},
    storm::{BACKENDS, Storm},
};

/// Longer than a link flap and its retransmissions keep a connection silent.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// What the allocator may keep of a peak.
const SLACK_KIB: u64 = 4096;

#[test]
#[ignore = "`cargo xtask soak` runs it"]
fn every_mode_lasts() -> Result<()> {
    let time = Duration::from_secs(env::var(SOAK_VARIABLE)?.parse()?);
    thread::scope(|scope| {
        let modes = ["l2", "ipip", "gue", "gre", "full-nat", "dnat"];
        let soaks = modes.map(|mode| scope.spawn(move || soak(mode, time).context(mode)));
        soaks.into_iter().try_for_each(|soak| soak.join().expect("it has said why"))
    })
}

fn soak(mode: &str, time: Duration) -> Result<()> {
    let mut soak = Soak::start(mode)?;
    soak.rage_for(time / 2)?;
    // A restart would hide a leak.
    soak.storm.kills = false;
    soak.rage_for(time / 8)?;
    let before = Footprint::of(&soak.storm.rig)?;
    soak.rage_for(time * 3 / 8)?;
    let after = Footprint::of(&soak.storm.rig)?;
    ensure!(after.is_within(&before), "it grew from {before:?} to {after:?}");

    let Soak { storm, held, tally, .. } = soak;
    drop(held);
    // What a flood left in NAT's table lasts as long again as it takes the slots to settle.
    wait_until_within(IDLE_TIMEOUT * 6, "the tables empty", || {
        thread::sleep(Duration::from_secs(1));
        Ok(storm.rig.count("tracked_flows")? + storm.rig.count("moving_slots")? == 0)
    })?;
    println!("{mode}: {} changes, {tally:?}, from {before:?} to {after:?}", storm.changes);
    Ok(())
}

struct Soak {
    storm: Storm,
    held: Held,
    start: Count,
    tally: Tally,
}

/// Connections that last from the first change to the last.
struct Held {
    conversations: Vec<Conversation>,
    began_to_speak: Instant,
}

impl Held {
    fn talk(&mut self, tally: &mut Tally) -> Result<()> {
        let before = mem::replace(&mut self.began_to_speak, Instant::now());
        let talked = all_talk(&self.conversations);
        let silence = before.elapsed();
        tally.longest_silence = tally.longest_silence.max(silence);
        talked.with_context(|| format!("after a silence of up to {silence:?}"))
    }
}

#[derive(Debug, Default)]
struct Tally {
    longest_silence: Duration,
    connections: usize,
    flood_packets: usize,
    link_flaps: usize,
}

impl Soak {
    fn start(mode: &str) -> Result<Self> {
        let mut storm = Storm::new(Config::new(BACKENDS), true)?;
        let rig = &mut storm.rig;
        rig.edit(|config| {
            // A flood fills this. NAT has no slot to fall back on, and needs room for handshakes.
            let flows = if mode.ends_with("nat") { 65_536 } else { 8192 };
            let config = config.top_level("max_flows", flows).set("forward", format!("'{mode}'"));
            let config = config.set("idle_timeout", format!("'{IDLE_TIMEOUT:?}'"));
            if mode != "dnat" {
                return config;
            }
            // It cannot lead from IPv6 to these backends, so another service takes those clients.
            let ([v4, v6], first) =
                (Family::BOTH.map(|it| SERVICE.port(it, PORT)), Subnet::NEAR.host(11).v4);
            let other = format!("listen = '{v6}'\nforward = 'l2'\nbackends = '{first}'");
            config.set("listen", format!("'{v4}'")).with(&format!("[service.other]\n{other}"))
        })?;
        rig.turnout.run("reload --force")?;
        for backend in rig.lab.backends.iter().filter(|_| mode == "dnat") {
            let (clients, via) = (Subnet::CLIENTS.prefix(Family::V4), rig.lab.balancer.address.v4);
            backend.run(&format!("ip route add {clients} via {via}"))?;
        }
        let (start, conversations) = (Count::of(rig)?, rig.open(Transport::Tcp, 200)?);
        let held = Held { conversations, began_to_speak: Instant::now() };
        Ok(Self { storm, held, start, tally: Tally::default() })
    }

    fn rage_for(&mut self, time: Duration) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < time {
            self.round()?;
        }
        Ok(())
    }

    fn round(&mut self) -> Result<()> {
        let Self { storm, held, tally, start } = self;
        let crowd = Crowd::start(&storm.rig, Transport::Tcp, 100, Duration::from_millis(40))?;
        let floods = storm.random.u8(..4) == 0;
        let flood = floods.then(|| Flood::start(&storm.rig.lab)).transpose()?;
        for _ in 0..10 {
            storm.rage(1)?;
            held.talk(tally)?;
        }
        if let Some(flood) = flood {
            tally.flood_packets += flood.stop()?.packets;
        }
        if storm.random.bool() {
            storm.rig.lab.router.run("ip link set balancer down")?;
            storm.pause_up_to(Duration::from_secs(2));
            storm.rig.lab.router.run("ip link set balancer up")?;
            tally.link_flaps += 1;
        }
        held.talk(tally)?;
        let crowd = crowd.finish()?;
        ensure!(crowd.broken_held.is_empty() && crowd.broken_newcomers.is_empty(), "{crowd:?}");
        tally.connections += crowd.newcomers;
        Count::of(&storm.rig)?.check_since(start)
    }
}

/// The frames that Turnout says it has received, between two readings of the device's own count.
#[derive(Debug)]
struct Count {
    device: [u64; 2],
    received: u64,
}

impl Count {
    fn of(rig: &Rig) -> Result<Self> {
        let device = || -> Result<u64> {
            let link = rig.lab.balancer.run("ip -json -stats link show lan0")?;
            number(&serde_json::from_str::<Value>(&link)?[0]["stats64"]["rx"]["packets"])
        };
        let (before, packets) = (device()?, &rig.turnout.status()?["packets"]);
        let fates = ["forwarded", "answered", "passed", "dropped"].map(|it| number(&packets[it]));
        let received = number(&packets["received"])?;
        ensure!(fates.into_iter().sum::<Result<u64>>()? == received, "{packets}");
        Ok(Self { device: [before, device()?], received })
    }

    fn check_since(&self, start: &Self) -> Result<()> {
        // The device counts a frame when it is queued, and a flap may empty the queue.
        let (least, most) = (self.device[0] - start.device[1], self.device[1] - start.device[0]);
        let counted = self.received - start.received;
        ensure!((least - least / 1000..=most).contains(&counted), "from {start:?} to {self:?}");
        Ok(())
    }
}

#[derive(Debug)]
struct Footprint {
    memory_kib: u64,
    descriptors: usize,
    pins: usize,
}

impl Footprint {
    fn of(rig: &Rig) -> Result<Self> {
        let process = format!("/proc/{}", rig.turnout.id().context("no controller")?);
        let status = fs::read_to_string(format!("{process}/status"))?;
        let memory = status.lines().find_map(|it| it.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        // Checks come and go.
        let mut descriptors = usize::MAX;
        for _ in 0..50 {
            descriptors = descriptors.min(fs::read_dir(format!("{process}/fd"))?.count());
            thread::sleep(Duration::from_millis(7));
        }
        let pins = rig.lab.balancer.run(&format!("find {}", pinned::DIR))?.lines().count();
        Ok(Self { memory_kib: memory.context("no RssAnon")?.trim().parse()?, descriptors, pins })
    }

    fn is_within(&self, before: &Self) -> bool {
        self.memory_kib <= before.memory_kib + SLACK_KIB
            && self.descriptors <= before.descriptors
            && self.pins <= before.pins
    }
}

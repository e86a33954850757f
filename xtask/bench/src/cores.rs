//! Whether two cores slow each other down by running the same balancer.
//!
//! Cores share caches and memory even when they share no data. So the measure is a second core in
//! the same balancer against a second core in another one.

use std::{ops::Range, sync::Barrier, thread};

use anyhow::{Result, ensure};
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use xtask::lab::{INTERFACE, Kind, MinimalLab, Turnout};

use crate::{
    median,
    packets::{open_flows, shake_hands},
    source::Subject,
    workload::Workload,
};

const ROUNDS: usize = 7;
const MOST_TRIES: usize = 10 * ROUNDS;
const ROUND_NS: f64 = 150e6;
/// How much of a round both cores must have been at work.
const LEAST_OVERLAP: f64 = 0.75;

const STATELESS: Workload = Workload::ONE_SERVICE;
const TRACKED: Workload = Workload { keys: "track = 'always'", ..STATELESS };
const ROUND_ROBIN: Workload = Workload { keys: "scheduler = 'round-robin'", ..STATELESS };

/// With each core's own flows, as a NIC's queues would part them. With 0, all packets are SYNs.
const CASES: [(&str, Workload, u32); 11] = [
    ("stateless", STATELESS, 1000),
    ("stateless", STATELESS, 0),
    ("tracked", TRACKED, 1000),
    ("tracked", TRACKED, 100_000),
    ("tracked", TRACKED, 0),
    ("full-nat", Workload::NAT, 1000),
    ("full-nat", Workload::NAT, 100_000),
    ("full-nat", Workload::NAT, 0),
    ("round-robin", ROUND_ROBIN, 1000),
    ("round-robin", ROUND_ROBIN, 100_000),
    ("round-robin", ROUND_ROBIN, 0),
];

pub fn run() -> Result<()> {
    ensure!(thread::available_parallelism()?.get() > 1, "this takes two cores");
    println!(
        "{:<14} {:>8} {:>9} {:>14} {:>14} {:>7}",
        "ns per packet", "flows", "one core", "two balancers", "one balancer", "ratio"
    );
    for (name, workload, flows) in CASES {
        let [alone, apart, together] = measure(workload, flows)?;
        let flows = if flows == 0 { "flood".to_owned() } else { flows.to_string() };
        let ratio = together / apart;
        println!("{name:<14} {flows:>8} {alone:>9.1} {apart:>14.1} {together:>14.1} {ratio:>7.2}");
    }
    Ok(())
}

/// With the source's own cost, which is the same in all three.
fn measure(workload: Workload, flows: u32) -> Result<[f64; 3]> {
    let (_shared, [mut first, mut second]) = start(workload, flows)?;
    let (_other, [_, mut stranger]) = start(workload, flows)?;
    let kind = if flows == 0 { Kind::Syn } else { Kind::Ack };
    // Enough to fill the table, if it is a flood.
    stranger.send(3_000_000, flows, kind)?;
    let packets = (ROUND_NS / first.send(3_000_000, flows, kind)?) as u32;

    let mut times = [const { Vec::new() }; 3];
    for _ in 0..MOST_TRIES {
        for (nth, times) in times.iter_mut().enumerate().filter(|it| it.1.len() < ROUNDS) {
            let neighbour = [None, Some(&mut stranger), Some(&mut second)].into_iter().nth(nth);
            let cores = Vec::from_iter([&mut first].into_iter().chain(neighbour.flatten()));
            times.extend(at_once(cores, packets, flows, kind)?);
        }
    }
    ensure!(times.iter().all(|it| it.len() == ROUNDS), "the cores were too seldom free at once");
    Ok(times.map(median))
}

/// A balancer with open flows, and a source for each core.
fn start(workload: Workload, flows: u32) -> Result<((Turnout, MinimalLab), [Subject; 2])> {
    let lab = MinimalLab::new()?;
    let turnout = Turnout::started(&lab.balancer, &workload.file(|_, _| 1))?;
    let program = lab.balancer.attached_program(INTERFACE)?;
    let source = || Subject::new(Some(program.0.fd()?), workload);
    let mut sources = [source()?, source()?];
    if workload.is_nat() {
        shake_hands(&program, &workload, 2 * flows)?;
    } else {
        open_flows(&mut sources[..1], 2 * flows, false)?;
    }
    (sources[1].skipped_flows, sources[1].position) = (flows, 1 << 40);
    Ok(((turnout, lab), sources))
}

/// The first core's time for each packet, unless the others worked at another time.
fn at_once(cores: Vec<&mut Subject>, packets: u32, flows: u32, kind: Kind) -> Result<Option<f64>> {
    let start = &Barrier::new(cores.len());
    let work = |cpu, source: &mut Subject| -> Result<(f64, Range<u64>)> {
        let mut only = CpuSet::new();
        let pinned = only.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only));
        start.wait();
        pinned?;
        Ok((source.send(packets, flows, kind)?, source.latest_run.clone()))
    };
    let runs: Vec<_> = thread::scope(|scope| {
        let threads = cores.into_iter().enumerate().map(|(n, it)| scope.spawn(move || work(n, it)));
        let threads = Vec::from_iter(threads);
        threads.into_iter().map(|it| it.join().expect("it does not panic")).collect::<Result<_>>()
    })?;
    let (time, own) = &runs[0];
    let overlaps = |other: &Range<u64>| {
        let both = own.end.min(other.end).saturating_sub(own.start.max(other.start));
        both as f64 >= LEAST_OVERLAP * (own.end - own.start) as f64
    };
    Ok(runs.iter().all(|(_, run)| overlaps(run)).then_some(*time))
}

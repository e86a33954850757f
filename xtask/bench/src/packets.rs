//! What a packet costs in the program that the real binary has attached.

use std::{path::Path, thread, time::Duration};

use anyhow::{Result, ensure};
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};
use xtask::lab::{AttachedProgram, INTERFACE, Kind, MinimalLab, Packet, Transport, Turnout};

use crate::{
    cases::Case,
    katran, median,
    source::{self, Subject},
    workload::Workload,
};

const ROUNDS: usize = 9;
const WARM_UP_ROUNDS: usize = 2;

pub fn run(cases: &[&Case], katran: Option<&Path>) -> Result<()> {
    println!("{:<20} {:>10} {:>10} {:>7}", "ns per packet", "Turnout", "Katran", "ratio");
    for case in cases {
        match case.measure(katran)?[..] {
            [own, peer] => {
                println!("{:<20} {own:>10.1} {peer:>10.1} {:>6.1}x", case.name, peer / own)
            }
            ref times => println!("{:<20} {:>10.1}", case.name, times[0]),
        }
    }
    Ok(())
}

impl Case {
    /// Turnout's time and then Katran's, net of the source's.
    fn measure(&self, katran: Option<&Path>) -> Result<Vec<f64>> {
        let Self { workload, flows, .. } = *self;
        let lab = MinimalLab::new()?;
        if workload.forward == "l2" {
            workload.put_backends_on_link(&lab.balancer)?;
        }
        let turnout = Turnout::started(&lab.balancer, &workload.file(|_, _| 1))?;
        let own = lab.balancer.attached_program(INTERFACE)?;
        let timed = if self.bare { &source::bare()? } else { own.0.fd()? };
        let mut subjects =
            vec![Subject::new(None, workload)?, Subject::new(Some(timed), workload)?];
        if let Some(path) = katran {
            subjects.push(Subject::new(Some(&katran::load(path, &workload, flows)?), workload)?);
        }

        if workload.is_nat() {
            let mut replies = shake_hands(&own, &workload, flows)?;
            if self.replies {
                // The list is read in order, and must not be in that of the ports.
                fastrand::Rng::with_seed(1).shuffle(&mut replies);
                subjects[..2].iter_mut().try_for_each(|subject| subject.play_backends(&replies))?;
            }
        }
        let unopened = if workload.is_nat() { 2 } else { 1 };
        on_first_cpu(|| open_flows(&mut subjects[unopened..], flows, katran.is_some()))?;
        if self.moving {
            turnout.reload(&workload.file(|_, nth| u16::from(nth >= workload.backends / 10)))?;
        }
        let mut times = vec![Vec::new(); subjects.len()];
        on_first_cpu(|| {
            for round in 0..WARM_UP_ROUNDS + ROUNDS {
                for (subject, times) in subjects.iter_mut().zip(&mut times) {
                    let time = subject.send(
                        self.packets,
                        flows,
                        if flows == 0 { Kind::Syn } else { Kind::Ack },
                    )?;
                    times.extend((round >= WARM_UP_ROUNDS).then_some(time));
                }
                thread::sleep(self.pause);
            }
            Ok(())
        })?;
        // A reset or an ICMP error would have passed for a forwarded packet.
        let drops = turnout.service("s0")?["drops"].clone();
        let is_clean = drops.as_object().is_some_and(|all| all.values().all(|count| count == 0));
        ensure!(is_clean, "packets were dropped: {drops}");
        let medians: Vec<f64> = times.into_iter().map(median).collect();
        Ok(medians[1..].iter().map(|time| time - medians[0]).collect())
    }
}

/// Katran takes more than 125,000 new flows a second for a flood and stops tracking them, so
/// with it they open more slowly.
pub fn open_flows(subjects: &mut [Subject], flows: u32, with_katran: bool) -> Result<()> {
    const BATCH: u32 = 10_000;
    for first in (0..flows).step_by(BATCH as usize) {
        for subject in subjects.iter_mut() {
            for kind in [Kind::Syn, Kind::Ack] {
                subject.position = first.into();
                subject.send(BATCH.min(flows - first), 0, kind)?;
            }
        }
        if with_katran {
            thread::sleep(Duration::from_millis(90));
        }
    }
    Ok(())
}

/// Establishes the source's flows in a NAT service, and returns a backend's packet of each.
pub fn shake_hands(
    program: &AttachedProgram,
    workload: &Workload,
    flows: u32,
) -> Result<Vec<Packet>> {
    let open = |flow| {
        let (client, service) = source::ends(workload, flow);
        let syn = program.translate(&Packet::new(Transport::syn(0), client, service))?;
        let syn_ack = program.translate(&syn.answer())?;
        Ok(program.translate(&syn_ack.answer())?.answer())
    };
    (1..=flows).map(open).collect()
}

pub fn on_first_cpu<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let pinned = || {
        let mut cpus = CpuSet::new();
        cpus.set(0)?;
        sched_setaffinity(Pid::from_raw(0), &cpus)?;
        work()
    };
    thread::scope(|scope| scope.spawn(pinned).join()).expect("the benchmark does not panic")
}

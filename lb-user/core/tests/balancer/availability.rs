//! The simulator's availability, against sums done on paper and against a balancer that lives
//! through random failures.

use std::{net::IpAddr, time::Duration};

use lb_core::{
    checks::{
        health::Health,
        replies::load::Load,
        tracker::{Outcome, Tracker},
    },
    config::{self, Scheduler},
    simulate::{self, Availability, Lifetimes, Question, Traffic},
};

use crate::rig::Rig;

/// Each of `backends` is one's further keys.
fn file(backends: &[&str], keys: &str) -> String {
    let entry = |(keys, nth)| format!("{{ address = '10.0.0.{nth}', {keys} }},");
    format!(
        "max_flows = 8\n[service.web]\nlisten = '192.0.2.1:80'\nforward = 'ipip'\n\
         backends = [{}]\n{keys}",
        backends.iter().zip(1..).map(entry).collect::<String>()
    )
}

fn modelled(file: &str, mttf: f64, mttr: f64) -> Availability {
    let config = config::parse(&format!("interface = 'lan0'\n{file}")).unwrap();
    let [to_failure, to_repair] = [mttf, mttr].map(Duration::from_secs_f64);
    let question = Question {
        service: None,
        change: None,
        schedulers: vec![Scheduler::Modulo],
        traffic: Traffic::Ids(1),
        lifetimes: Some(Lifetimes { to_failure, to_repair }),
    };
    simulate::run(&config, question, &|_| Duration::ZERO).unwrap().availability.unwrap()
}

#[test]
fn it_agrees_with_worked_cases() {
    // Backends are alive nine tenths of the time, and checks take no time beside that.
    const BACKUP: &str = "backup = true";
    let shards = ["", "", "backup = true, slots = '0-8191'"];
    for (backends, keys, service, below_min_up) in [
        (&[""][..], "", 0.9, 0.1),
        (&["", "weight = 5"], "", 0.99, 0.01),
        (&["", BACKUP], "", 0.99, 0.01),
        (&["", "weight = 0"], "", 0.9, 0.1),
        (&["", "", ""], "check = 'none'", 0.9, 0.0),
        (&["", "", ""], "check = { type = 'udp', port = 53 }", 0.9, 0.0),
        // Two or three are up 0.972 of the time. One is for 0.027, and gets a third of the flows.
        (&["", "", BACKUP], "min_up = 2", 0.972 + 0.027 / 3.0, 0.028),
        (&["", "", ""], "min_up = 3", 0.9, 0.271),
        (&shards, "scheduler = 'slots'", 0.999, 0.001),
        // Both serve for 0.99 * 0.9. Otherwise the first is alive for 0.9 * 0.1, and the second
        // for 0.9 * 0.01.
        (&shards, "scheduler = 'slots'\nmin_up = 2", 0.891 + (0.09 + 0.009) / 2.0, 0.109),
    ] {
        let got = modelled(&file(backends, keys), 9e9, 1e9);
        let errors = [got.service - service, got.below_min_up - below_min_up, got.backend - 0.9];
        assert!(errors.iter().all(|error| error.abs() < 1e-7), "{backends:?} {keys}: {errors:?}");
    }
}

#[test]
fn with_many_backends_only_the_detection_time_is_lost() {
    let slow = "{ type = 'tcp', interval = '10s', timeout = '2s', fall = 2, rise = 3 }";
    for (checks, down, up) in [
        ("'tcp'", 0.5 + 2.0 + 1.0, 0.5 + 1.0),
        (slow, 5.0 + 10.0 + 2.0, 5.0 + 20.0),
        ("{ type = 'tcp', timeout = '4s' }", 0.5 + 8.0 + 4.0, 2.0 + 1.0),
        (&format!("['ping', {slow}]"), 3.5, 25.0),
    ] {
        let got = modelled(&file(&[""; 20], &format!("check = {checks}")), 1e6, 1e4);
        assert_eq!((got.detection_seconds, got.return_seconds), (Some(down), Some(up)));
        assert!(((1.0 - got.service) * 1e6 / down - 1.0).abs() < 0.01, "{checks}");
    }
}

#[test]
fn times_far_below_the_checks_leave_a_backends_own_availability() {
    for (mttf, mttr) in [(1e-9, 1e-9), (1e-3, 1e9), (1e9, 1e-3)] {
        let got = modelled(&file(&["", ""], ""), mttf, mttr);
        assert!((got.service - mttf / (mttf + mttr)).abs() < 1e-9, "{mttf} {mttr}");
    }
}

/// One backend, and its probe's loop. Times are in steps.
struct Host {
    address: IpAddr,
    is_alive: bool,
    tracker: Tracker,
    next_try: u64,
    /// The try under way: when it ends, and how.
    result: Option<(u64, Outcome)>,
    /// Of the table.
    share: f64,
}

/// The share of flows that is lost over `seconds`, with the real verdicts and the real table.
fn lived_through(file: &str, mttf: f64, mttr: f64, seconds: u64) -> f64 {
    const STEPS: u64 = 10;
    let (mut rig, mut random) = (Rig::new(file), fastrand::Rng::with_seed(6));
    let check = rig.balancer.services()[0].config.checks[0].clone();
    let [interval, timeout] = [check.interval, check.timeout].map(|time| time.as_secs() * STEPS);
    let host = |address| Host {
        address,
        is_alive: true,
        tracker: Tracker::new(&check, Some(Health::Up)),
        next_try: random.u64(..interval),
        result: None,
        share: 0.0,
    };
    let mut hosts: Vec<_> = rig.balancer.addresses().map(host).collect();

    let mut lost = 0.0;
    for now in 0..seconds * STEPS {
        let mut has_changed = now == 0;
        for host in &mut hosts {
            let mean = if host.is_alive { mttf } else { mttr };
            host.is_alive ^= random.f64() * mean * (STEPS as f64) < 1.0;
            if host.result.is_none() && host.next_try <= now {
                host.next_try = now + interval;
                host.result = Some(match host.is_alive {
                    true => (now, Outcome::Pass(Load::IDLE)),
                    false => (now + timeout - 1, Outcome::Fail("silent".into())),
                });
            }
            let result = host.result.take_if(|(end, _)| *end <= now);
            if let Some(verdict) = result.and_then(|(_, outcome)| host.tracker.record(outcome)) {
                rig.set_down(host.address, !verdict.is_up());
                has_changed = true;
            }
        }
        if has_changed {
            let table = &rig.state().table;
            hosts.iter_mut().for_each(|host| host.share = 0.0);
            table
                .iter()
                .for_each(|owner| hosts[owner.index() - 1].share += 1.0 / table.len() as f64);
        }
        lost += hosts.iter().filter(|host| !host.is_alive).map(|host| host.share).sum::<f64>();
    }
    lost / (seconds * STEPS) as f64
}

#[test]
fn it_agrees_with_a_balancer_that_lives_through_random_failures() {
    let slow = "check = { type = 'tcp', interval = '2s', timeout = '3s', rise = 4 }\nmin_up = 3";
    for (backends, keys, mttr) in
        [(&["", "", ""][..], "", 30.0), (&["", "weight = 3", "", "backup = true"], slow, 400.0)]
    {
        // Without flows to keep, a verdict costs the balancer little.
        let file = file(backends, &format!("table_size = 101\ndown_grace = '0s'\n{keys}"));
        // Failures are too far apart to count as flapping, which the model leaves out.
        let expected = 1.0 - modelled(&file, 1000.0, mttr).service;
        let lost = lived_through(&file, 1000.0, mttr, 2_000_000);
        assert!((lost / expected - 1.0).abs() < 0.06, "{keys}: {lost}, not {expected}");
    }
}

//! How long the controller takes, as seen from outside it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use xtask::lab::{Family, INTERFACE, Kind, MinimalLab, Outcome, SERVICE, Turnout, frame};

use crate::{median, packets::open_flows, report, source::Subject, timed, workload::Workload};

pub fn run() -> Result<()> {
    for (services, backends) in [(1, 100), (1000, 50)] {
        let workload = Workload { services, backends, ..Workload::ONE_SERVICE };
        println!("{services} x {backends} backends:");
        commands(workload)?;
        verdicts(workload, &workload.file(|_, _| 1), &[])?;
    }
    sweep()
}

fn commands(workload: Workload) -> Result<()> {
    let lab = MinimalLab::new()?;
    let mut turnout = Turnout::new(&lab.balancer);
    turnout.write(&workload.file(|_, _| 1))?;
    report("  check", timed(3, |_| turnout.run(&format!("check {}", turnout.file())))?);
    report("  run, until status answers", timed(1, |_| turnout.start())?);
    report("  status --json", timed(5, |_| turnout.run("status --json"))?);
    let files = [2, 3]
        .map(|weight| workload.file(|service, nth| if service + nth == 0 { weight } else { 1 }));
    report(
        "  reload with one weight changed",
        timed(5, |round| turnout.reload(&files[round % 2]))?,
    );
    let status =
        fs::read_to_string(format!("/proc/{}/status", turnout.id().context("no controller")?))?;
    for (field, what) in [("RssAnon:", "own"), ("VmRSS:", "own and mapped")] {
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        let mebibytes = kibibytes.context("no memory figure")?.parse::<f64>()? / 1024.0;
        println!("{:<64} {mebibytes:>9.1} MiB", format!("  memory, {what}"));
    }
    turnout.kill();
    report("  run again, adopting", timed(1, |_| turnout.start())?);
    Ok(())
}

/// From a check's deciding answer to the first packet that goes to another backend, for a
/// service of 100 backends beside those of the workload's `file`, with commands running `meanwhile`.
pub fn verdicts(workload: Workload, file: &str, meanwhile: &[&str]) -> Result<()> {
    const FLIPS: usize = 41;
    let lab = MinimalLab::new()?;
    let checked = lab.gateway.address.v4;
    let listener = lab.gateway.enter(|| Ok(TcpListener::bind((checked, 80))?))?;
    // The gateway answers for one backend. The others are down from the first, as nothing is
    // behind it, and take the traffic when all are.
    let others: String = (0..99).map(|id| format!("'{}',", workload.backend(id))).collect();
    let file = format!(
        "{file}[service.checked]\nlisten = '{}:80'\nforward = 'full-nat'\nhash = 'client'\n\
         backends = [{others} '{checked}']\n\
         check = {{ type = 'http', interval = '100ms', rise = 1, fall = 1 }}",
        SERVICE.v4
    );
    let _turnout = Turnout::started(&lab.balancer, &file)?;
    let mut others: Vec<_> =
        meanwhile.iter().map(|line| lab.balancer.spawn(line)).collect::<Result<_>>()?;
    let program = lab.balancer.attached_program(INTERFACE)?;
    // Each SYN is a new flow, in its client's one slot.
    let mut ports = (1..=u16::MAX).cycle();
    let mut goes_to_checked = |client| -> Result<bool> {
        let from = (workload.client(client), ports.next().expect("it cycles")).into();
        let sent = program.run(&frame(Kind::Syn, from, SERVICE.port(Family::V4, 80), &[]))?;
        Ok(matches!(sent, Outcome::Sent(out) if out[30..34] == checked.octets()))
    };
    let client = (0..100)
        .find(|client| goes_to_checked(*client).is_ok_and(|checked| !checked))
        .context("no client goes elsewhere")?;

    // Checks that were given up while the controller started are still in the queue.
    listener.set_nonblocking(true)?;
    while listener.accept().is_ok() {}
    listener.set_nonblocking(false)?;
    let mut times = Vec::new();
    for flip in 0..FLIPS {
        let up = flip % 2 == 0;
        let answer =
            format!("HTTP/1.1 {} \r\nContent-Length: 0\r\n\r\n", if up { 200 } else { 503 });
        // A flapping backend needs a pass for each of its falls, up to four.
        let answers = if up { (flip / 2).clamp(1, 4) } else { 1 };
        let mut started = Instant::now();
        for _ in 0..answers {
            let (mut check, _) = listener.accept()?;
            ensure!(check.read(&mut [0; 1024])? > 0, "the check sent nothing");
            ensure!(goes_to_checked(client)? != up, "the verdict came before its answer");
            started = Instant::now();
            check.write_all(answer.as_bytes())?;
        }
        while goes_to_checked(client)? != up {
            ensure!(
                started.elapsed() < Duration::from_secs(5),
                "the verdict never came into force"
            );
        }
        times.push(started.elapsed());
    }
    for other in &mut others {
        ensure!(other.is_running()?, "a command ended early: {}", other.log());
    }
    report("  health verdict in force, slowest", *times.iter().max().context("no times")?);
    report("  health verdict in force, median", median(times));
    Ok(())
}

/// `status` waits for a whole sweep, so this is the sweep's time and a little more.
fn sweep() -> Result<()> {
    let workload = Workload { keys: "track = 'always'", ..Workload::ONE_SERVICE };
    let lab = MinimalLab::new()?;
    let turnout = Turnout::started(&lab.balancer, &workload.file(|_, _| 1))?;
    let program = lab.balancer.attached_program(INTERFACE)?;
    let mut subject = [Subject::new(Some(program.0.fd()?), workload)?];
    for flows in [250_000, 500_000, 1_000_000, 10_000_000] {
        open_flows(&mut subject, flows, false)?;
        let entries = turnout.status()?["flow_table"]["entries"].clone();
        let time = timed(5, |_| turnout.run("status"))?;
        report(&format!("status with a sweep: {flows} flows opened, {entries} tracked"), time);
    }
    Ok(())
}

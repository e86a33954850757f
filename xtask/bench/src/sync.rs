//! How many new flows a second one balancer passes on to another, and what that costs both.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{INTERFACE, Kind, MinimalLab, Node, Turnout, wait_until};

use crate::{report, source::Subject, workload::Workload};

const WORKLOAD: Workload = Workload { keys: "track = 'always'", ..Workload::ONE_SERVICE };
const FLOWS: u32 = 1_000_000;

pub fn run() -> Result<()> {
    for rate in [250_000, 2_000_000] {
        let MinimalLab { balancer, gateway } = &MinimalLab::new()?;
        gateway.run(&format!("ip route add default via {}", balancer.address.v4))?;
        let (sender, receiver) = (start(balancer)?, start(gateway)?);
        [&sender, &receiver].into_iter().try_for_each(wait_until_synced)?;
        let program = balancer.attached_program(INTERFACE)?;
        let mut source = Subject::new(Some(program.0.fd()?), WORKLOAD)?;

        let started = Instant::now();
        // Each call to the kernel waits for RCU, so there can be few of them.
        let batch = rate / 10;
        for sent in (0..FLOWS).step_by(batch as usize) {
            let due = Duration::from_secs_f64(f64::from(sent) / f64::from(rate));
            thread::sleep(due.saturating_sub(started.elapsed()));
            source.send(batch, 0, Kind::Syn)?;
        }
        let offered = started.elapsed();
        // The few that found their bucket full are in no table.
        let recorded = entries(&sender.status()?)?;
        ensure!(recorded > u64::from(FLOWS) * 999 / 1000, "only {recorded} flows were recorded");
        wait_until("the peer has every flow", || Ok(entries(&receiver.status()?)? >= recorded))?;
        let carried = started.elapsed();

        let [offered, carried] = [offered, carried].map(|it| recorded as f64 / it.as_secs_f64());
        println!(
            "{recorded} new flows at {offered:.0} a second are in the peer's table at {carried:.0} a second"
        );
        for (who, turnout) in [("sender", &sender), ("receiver", &receiver)] {
            report(&format!("  CPU time of the {who}'s sync thread"), sync_time(turnout)?);
        }

        receiver.run("detach")?;
        drop(receiver);
        let started = Instant::now();
        let newcomer = start(gateway)?;
        wait_until_synced(&newcomer)?;
        report("  a newcomer starts and copies them", started.elapsed());
        ensure!(entries(&newcomer.status()?)? == recorded, "the copy is not whole");
    }
    Ok(())
}

fn start(node: &Node) -> Result<Turnout> {
    node.write("/run/lab/sync.key", "a key for the benchmark")?;
    let sync =
        "sync = { listen = '0.0.0.0', key_file = 'sync.key', peers = ['10.0.0.1', '10.0.0.2'] }";
    Turnout::started(node, &format!("max_flows = 8_000_000\n{sync}\n{}", WORKLOAD.file(|_, _| 1)))
}

fn wait_until_synced(turnout: &Turnout) -> Result<()> {
    wait_until("it has copied its peer's flows", || {
        let sync = &turnout.status()?["sync"];
        Ok(sync["ready"] == true && sync["peers"][0]["state"] == "synced")
    })
}

fn entries(status: &Value) -> Result<u64> {
    status["flow_table"]["entries"].as_u64().context("the status has no count of entries")
}

fn sync_time(turnout: &Turnout) -> Result<Duration> {
    for task in fs::read_dir(format!("/proc/{}/task", turnout.id().context("it has ended")?))? {
        let read = |name| fs::read_to_string(task.as_ref().ok()?.path().join(name)).ok();
        if read("comm").as_deref() == Some("sync\n") {
            let nanoseconds = read("schedstat").and_then(|it| it.split(' ').next()?.parse().ok());
            return nanoseconds.map(Duration::from_nanos).context("the kernel keeps no schedstat");
        }
    }
    anyhow::bail!("it has no sync thread")
}

//! Three real balancers. Each time runs from a backend's change until `status` has shown the
//! new table on all of them, so it includes the wait for a check, and the commands.

use std::{
    net::TcpListener,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use xtask::lab::{Lab, Members, SERVICE, wait_until};

use crate::{median, report};

const CHANGES: usize = 20;

pub fn run() -> Result<()> {
    let rig = Members::start(Lab::new(2)?, 3, "")?;
    let listen = |nth: usize| rig.lab.backends[nth].enter(|| Ok(TcpListener::bind("0.0.0.0:80")?));
    // Nothing accepts, so a listener must be replaced before its queue is full.
    let mut listeners = [None, None];
    println!("3 balancers, with checks every 20 ms:");
    for (scheduler, what) in [("maglev", "tables agree"), ("failover", "all use a new primary")] {
        let file = format!(
            "[service.web]\nlisten = '{}:80'\nforward = 'full-nat'\nscheduler = '{scheduler}'\n\
             backends = ['10.0.0.11', '10.0.0.12']\n\
             check = {{ type = 'tcp', interval = '20ms', rise = 1, fall = 1 }}",
            SERVICE.v4
        );
        anyhow::ensure!(rig.try_apply(&file, "--force")?.code == Some(0), "cannot apply it");
        let mut times = Vec::new();
        for (up, down) in [(0, 1), (1, 0)].into_iter().cycle().take(CHANGES + 2) {
            listeners[up] = Some(listen(up)?);
            let name = format!("10.0.0.1{}", up + 1);
            rig.members.iter().try_for_each(|member| member.wait_for_state("web", &name, "up"))?;
            listeners[down] = None;
            times.push(time_until_all_send_to(&rig, &name)?);
        }
        listeners = [None, None];
        let times = times.split_off(2);
        report(
            &format!("  a backend fails, until {what}: slowest"),
            *times.iter().max().context("no times")?,
        );
        report(&format!("  a backend fails, until {what}: median"), median(times));
    }
    Ok(())
}

fn time_until_all_send_to(rig: &Members, backend: &str) -> Result<Duration> {
    let started = Instant::now();
    for member in &rig.members {
        wait_until("it has the new table", || {
            Ok(member.backend("web", backend)?["slots"] == 65_537)
        })?;
    }
    Ok(started.elapsed())
}

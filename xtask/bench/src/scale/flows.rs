//! The controller beside a table of 5,000,000 tracked flows, and one of 20,000,000.

use std::time::Duration;

use anyhow::{Context, Result};
use xtask::lab::{INTERFACE, MinimalLab, Turnout};

use super::{command, milliseconds, row, usage::Usage};
use crate::{packets::open_flows, source::Subject, timed, workload::Workload};

const IDLE: Duration = Duration::from_secs(15);

pub fn run() -> Result<()> {
    let header = ["run", "status", "flows", "reload", "adopt", "resize", "detach"];
    row("ms, and then MiB", header.into_iter().chain(["own", "table", "% CPU", "tracked"]));
    for flows in [5_000_000, 20_000_000] {
        row(&format!("max_flows = {flows}"), measure(flows)?);
    }
    Ok(())
}

/// The resizing doubles the table.
fn measure(flows: u32) -> Result<Vec<String>> {
    let workload = Workload { keys: "track = 'always'", ..Workload::ONE_SERVICE };
    let file = |room: u32, first_weight| {
        let weight = |_, nth| if nth == 0 { first_weight } else { 1 };
        format!("max_flows = {room}\n{}", workload.file(weight))
    };
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let mut turnout = Turnout::new(balancer);
    turnout.write(&file(flows, 1))?;
    let mut times = vec![timed(1, |_| turnout.start())?];

    let program = balancer.attached_program(INTERFACE)?;
    open_flows(&mut [Subject::new(Some(program.0.fd()?), workload)?], flows, false)?;
    drop(program);
    let tracked = turnout.status()?["flow_table"]["entries"].as_u64().context("no count")?;
    let usage = Usage::of(&turnout)?;
    let (cores, memory) = (usage.cores(IDLE)?, usage.memory()?);

    times.push(command(balancer, 3, "status")?);
    times.push(command(balancer, 1, "flows")?);
    times.push(timed(1, |_| turnout.reload(&file(flows, 2)))?);
    turnout.kill();
    times.push(timed(1, |_| turnout.start())?);
    times.push(timed(1, |_| turnout.reload(&file(2 * flows, 2)))?);
    times.push(command(balancer, 1, "detach")?);
    let rest = [memory.own, memory.flow_tables].map(|size| format!("{size:.0}"));
    let rest = rest.into_iter().chain([format!("{:.2}", cores * 100.0), tracked.to_string()]);
    Ok(times.into_iter().map(milliseconds).chain(rest).collect())
}

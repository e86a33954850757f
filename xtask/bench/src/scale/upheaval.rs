//! Changes that reach all of 1,000 services at once.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};
use xtask::lab::{MinimalLab, Turnout, wait_until};

use super::{milliseconds, row, shape::Shape, usage::Usage};
use crate::timed;

const SERVICES: u32 = 1000;
const SLOW_START: Duration = Duration::from_secs(30);
const SHAPE: Shape =
    Shape { keys: "check = 'none'\nslow_start = '30s'", ..Shape::of(SERVICES, 50) };

/// A backend fails by losing its route. The clock stops when the log has told of every service.
pub fn run() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let turnout = Turnout::started(balancer, &SHAPE.file(0))?;
    turnout.wait_for_state("s0", &Shape::common_backend().to_string(), "up")?;
    let usage = Usage::of(&turnout)?;
    let measure = |label: &str, change: &dyn Fn() -> Result<()>| -> Result<()> {
        let (before, time) = (usage.cpu_time()?, timed(1, |_| change())?);
        let (times, memory) = ([time, usage.cpu_time()? - before], usage.memory()?);
        let sizes = [memory.own, memory.peak, memory.other_maps].map(|size| format!("{size:.0}"));
        row(label, times.map(milliseconds).into_iter().chain(sizes));
        Ok(())
    };
    let route = |verb: &str, state: &str| {
        let (backend, old) = (Shape::common_backend(), turnout.log().len());
        balancer.run(&format!("ip route {verb} unreachable {backend}"))?;
        let news = format!(": {backend} is {state}");
        wait_until(&news, || Ok(turnout.log()[old..].matches(&news).count() >= SERVICES as usize))
    };
    row("1,000 services of 50; ms, MiB", ["time", "CPU", "own", "peak", "maps"]);
    measure("at rest", &|| {
        thread::sleep(Duration::from_secs(10));
        Ok(())
    })?;
    measure("a backend of all of them fails", &|| route("add", "down"))?;
    measure("it returns", &|| route("delete", "up"))?;
    measure("its slow start", &|| {
        thread::sleep(SLOW_START + Duration::from_secs(1));
        Ok(())
    })?;
    let portion = &turnout.backend("s0", &Shape::common_backend().to_string())?["portion"];
    ensure!(portion == 1.0, "the slow start has only got to {portion}");
    Ok(())
}

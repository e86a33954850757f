//! `cargo xtask bench`. `docs/performance.md` explains the method.

mod cases;
mod checks;
mod cluster;
mod controller;
mod cores;
mod katran;
mod nat;
mod packets;
mod rare;
mod reports;
mod scale;
mod source;
mod sync;
mod tables;
mod veth;
mod wire;
mod workload;

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use xtask::root;

/// Time packets, tables and the controller
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench", args_override_self = true)]
struct Args {
    /// Run only these: packet cases by name, `rare`, `tables`, `controller`, `footprint`, `limits`,
    /// `upheaval`, `many-flows`, `reports`, `checks`, `sync`, `cluster`, `nat`, `veth` or `cores`
    names: Vec<String>,
    /// A prebuilt object of Katran's XDP balancer, to time beside Turnout
    #[arg(long, env = "KATRAN_OBJECT", value_name = "FILE")]
    katran: Option<std::path::PathBuf>,
}

type Benchmark<'a> = &'a dyn Fn() -> Result<()>;

fn main() -> Result<()> {
    let args = Args::parse();
    let others: [(&str, Benchmark); _] = [
        ("rare", &rare::run),
        ("tables", &tables::run),
        ("controller", &controller::run),
        ("footprint", &scale::footprint::run),
        ("limits", &scale::limits::run),
        ("upheaval", &scale::upheaval::run),
        ("many-flows", &scale::flows::run),
        ("reports", &reports::run),
        ("checks", &checks::run),
        ("nat", &nat::run),
        ("veth", &|| veth::run(args.katran.as_deref())),
        ("cores", &cores::run),
        ("sync", &sync::run),
        ("cluster", &cluster::run),
    ];
    let known: Vec<_> =
        cases::CASES.iter().map(|case| case.name).chain(others.map(|o| o.0)).collect();
    for name in &args.names {
        ensure!(
            known.contains(&name.as_str()),
            "no benchmark {name:?}; there are: {}",
            known.join(", ")
        );
    }
    root::restart_ready_for_lab()?;

    let wanted =
        |name: &str| args.names.is_empty() || args.names.iter().any(|wanted| wanted == name);
    let cases: Vec<_> = cases::CASES.iter().filter(|case| wanted(case.name)).collect();
    if !cases.is_empty() {
        packets::run(&cases, args.katran.as_deref())?;
    }
    others.iter().filter(|(name, _)| wanted(name)).try_for_each(|(_, run)| run())
}

fn median<T: PartialOrd>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).expect("times compare"));
    values.swap_remove(values.len() / 2)
}

fn report(what: &str, time: Duration) {
    println!("{what:<64} {:>9.2} ms", time.as_secs_f64() * 1e3);
}

/// The median time of `work`.
fn timed<T>(rounds: usize, mut work: impl FnMut(usize) -> Result<T>) -> Result<Duration> {
    let times = (0..rounds).map(|round| {
        let started = std::time::Instant::now();
        work(round).map(std::hint::black_box).map(|_| started.elapsed())
    });
    Ok(median(times.collect::<Result<_>>()?))
}

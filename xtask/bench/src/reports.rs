//! What reports cost with 1,000 services and 50,000 backends, and whether they delay a verdict.

use anyhow::Result;
use xtask::lab::{MinimalLab, Turnout};

use crate::{controller::verdicts, report, timed, workload::Workload};

const HTTP: &str = "127.0.0.1:9180";

pub fn run() -> Result<()> {
    let workload = Workload { services: 1000, backends: 50, ..Workload::ONE_SERVICE };
    let file = format!("http = '{HTTP}'\n{}", workload.file(|_, _| 1));
    println!("reports of 1000 x 50 backends:");
    one_at_a_time(&file)?;
    println!("while nothing asks:");
    verdicts(workload, &file, &[])?;
    println!("while metrics are scraped without a pause, and `status --watch` runs:");
    let scraping =
        format!("sh -c 'exec curl --silent http://{HTTP}/metrics?[1-100000] > /dev/null'");
    verdicts(workload, &file, &[&scraping, "sh -c 'exec turnout status --watch > /dev/null'"])
}

fn one_at_a_time(file: &str) -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let _turnout = Turnout::started(balancer, file)?;
    for command in ["status", "status --json"] {
        let line = format!("sh -c 'turnout {command} > /dev/null'");
        report(&format!("  {command}"), timed(9, |_| balancer.run(&line))?);
    }
    for path in ["/metrics", "/status.json", "/page.json", "/healthz"] {
        let get = |_| balancer.curl(&format!("--output /dev/null http://{HTTP}{path}"));
        report(&format!("  GET {path}"), timed(9, get)?);
    }
    Ok(())
}

//! `turnout doctor`'s report.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use lb_core::{
    doctor::{Finding, Level},
    text::{count, printable},
};
use serde::Serialize;

use super::{
    DEFAULT_FILE,
    output::Format,
    paint::{BAD, DOUBTFUL, GOOD, STRONG},
};
use crate::{doctor, instance::Instance};

#[derive(clap::Args)]
pub struct Args {
    /// [default: what the controller runs, or else /etc/turnout/turnout.toml]
    file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report {
    faults: usize,
    findings: Vec<Finding>,
}

pub async fn run(instance: &Instance, args: Args) -> Result<()> {
    let findings = doctor::examine(instance, args.file.as_deref(), Path::new(DEFAULT_FILE)).await?;
    let faults = findings.iter().filter(|finding| finding.level == Level::Fault).count();
    args.format.print(&Report { faults, findings }, |report| {
        report.findings.iter().map(lines).collect::<Vec<_>>().join("\n")
    })?;
    ensure!(faults == 0, "found {}", count(faults, "fault"));
    Ok(())
}

fn lines(Finding { level, check, subject, message, fix }: &Finding) -> String {
    let level = match level {
        Level::Ok => GOOD.paint("ok     "),
        Level::Warning => DOUBTFUL.paint("warning"),
        Level::Fault => BAD.paint("FAULT  "),
    };
    let colon = if subject.is_empty() { "" } else { ": " };
    let fix =
        fix.iter().map(|fix| format!("\n{:21}{} {}", "", STRONG.paint("fix:"), printable(fix)));
    format!("{level}  {check:10}  {subject}{colon}{}{}", printable(message), String::from_iter(fix))
}

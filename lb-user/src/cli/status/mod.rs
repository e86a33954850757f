//! `turnout status`.

mod text;
mod units;

use std::{
    io::{IsTerminal, Write, stdout},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use lb_core::status::Status;

use super::output::{Format, print_while_read};
use crate::{
    control::{Request, client},
    instance::Instance,
};

const BETWEEN_REPORTS: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub struct Args {
    /// Only this service
    #[arg(long)]
    service: Option<String>,
    /// Report again every second, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(instance: &Instance, args: &Args) -> Result<()> {
    let render = |status: &Status| text::status(status, SystemTime::now());
    let mut latest = Ok(args.ask(instance)?);
    if !args.watch {
        return args.format.print(&latest?, render);
    }
    loop {
        if stdout().is_terminal() && !args.format.json {
            write!(stdout(), "{CLEAR_SCREEN}")?;
        }
        // The controller may only be restarting.
        let report = match latest {
            Ok(status) if args.format.json => serde_json::to_string(&status)?,
            Ok(status) => render(&status) + "\n",
            Err(error) if args.format.json => {
                serde_json::json!({ "error": format!("{error:#}") }).to_string()
            }
            Err(error) => format!("error: {error:#}"),
        };
        if !print_while_read(&report)? {
            return Ok(());
        }
        thread::sleep(BETWEEN_REPORTS);
        latest = args.ask(instance);
    }
}

impl Args {
    fn ask(&self, instance: &Instance) -> Result<Status> {
        let mut status: Status = client::ask(instance, &Request::Status)?;
        if let Some(name) = &self.service {
            status.services.retain(|service| service.name == *name);
            ensure!(!status.services.is_empty(), "there is no service {name:?}");
        }
        Ok(status)
    }
}

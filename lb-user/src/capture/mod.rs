//! `turnout capture`.

mod file;
mod session;

use std::{
    fs::{File, OpenOptions},
    io::{self, ErrorKind, IsTerminal},
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use lb_common::capture::Filter;
use lb_core::{
    capture::Legend,
    text::{address_or_prefix, count},
};
use session::Session;

use crate::{
    control::{Request, client},
    instance::Instance,
    runtime::remark,
};

#[derive(clap::Args)]
pub struct Args {
    /// Only packets from or to this client address or prefix
    #[arg(long, value_parser = address_or_prefix)]
    client: Option<IpNet>,
    /// Only packets of this service
    #[arg(long)]
    service: Option<String>,
    /// Only packets that are dropped or refused
    #[arg(long)]
    drops: bool,
    /// Stop after this many packets
    #[arg(long, short, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Write to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    write: Option<PathBuf>,
}

pub fn run(instance: &Instance, args: &Args) -> Result<()> {
    let legend: Legend = client::ask(instance, &Request::Legend)?;
    args.filter(&legend)?;
    let out = args.open()?;
    let mut session = Session::new(instance, args, legend, &out)?;
    let outcome = session.run();
    remark(format_args!("captured {}", count(session.captured as usize, "packet")));
    if session.missed > 0 {
        let missed = count(session.missed as usize, "packet");
        remark(format_args!("up to {missed} came too fast to be captured; narrow the capture"));
    }
    let is_broken_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => Ok(()),
        outcome => outcome,
    }
}

impl Args {
    fn filter(&self, legend: &Legend) -> Result<Filter> {
        let service = self.service.as_deref();
        (legend.filter(self.client, service, self.drops))
            .with_context(|| format!("there is no service {:?}", service.unwrap_or_default()))
    }

    fn open(&self) -> Result<File> {
        let Some(path) = self.write.as_ref().filter(|path| path.as_os_str() != "-") else {
            ensure!(
                !io::stdout().is_terminal(),
                "a capture is not text; give --write FILE, or add `| tshark -r -`"
            );
            return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
        };
        (OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

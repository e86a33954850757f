//! `drain` and `enable`, and waiting for them to take effect.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use lb_core::{
    config::{Drains, parse_duration},
    state::{Condition, Selection},
};

use super::{drain_self::Own, output::Format, progress};
use crate::{
    control::{BackendProgress, Request, client},
    instance::Instance,
    runtime::remark,
};

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    common: Common,
    /// Return only once no client packet has gone to them for --idle
    #[arg(long)]
    wait: bool,
    /// How long a silence --wait waits for
    #[arg(long, default_value = "10s", value_parser = parse_duration, value_name = "DURATION")]
    idle: Duration,
}

#[derive(clap::Args)]
pub struct EnableArgs {
    #[command(flatten)]
    common: Common,
    /// Return only once they are up
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
struct Common {
    /// By name or address
    #[arg(required_unless_present = "own", value_name = "BACKEND")]
    backends: Vec<String>,
    /// This balancer, which while drained withdraws its routes but forwards whatever still comes
    #[arg(long = "self", conflicts_with_all = ["backends", "service"])]
    own: bool,
    /// Only in this service, and not in all that have them
    #[arg(long)]
    service: Option<String>,
    /// Exit 1 if --wait takes longer than this
    #[arg(long, requires = "wait", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
    #[command(flatten)]
    format: Format,
}

pub fn drain(instance: &Instance, args: DrainArgs) -> Result<()> {
    if args.common.own {
        return args.common.own(instance).drain(args.wait.then_some(args.idle));
    }
    let mut backends = args.common.send(instance, true)?;
    let mut emptied: Vec<_> =
        backends.iter().filter(|b| !b.service_takes_new).map(|b| &b.service).collect();
    emptied.dedup();
    for service in emptied {
        remark(format_args!(
            "warning: service {service:?} now has no backend that takes new flows"
        ));
    }
    if args.wait {
        let mut last_packet = BTreeMap::new();
        backends = args.common.wait(instance, backends, |backend| {
            let key = (backend.service.clone(), backend.backend.clone(), backend.address);
            let seen = (backend.packets + backend.peer_reports, Instant::now());
            let last = last_packet.entry(key).or_insert(seen);
            if last.0 != seen.0 || backend.is_busy_elsewhere {
                *last = seen;
            }
            let (silence, idle) = (last.1.elapsed(), humantime::format_duration(args.idle));
            (silence < args.idle || backend.is_busy_elsewhere).then(|| {
                format!(
                    "still getting packets ({} so far), and silent for {}s of {idle}",
                    backend.packets,
                    silence.as_secs()
                )
            })
        })?;
    }
    args.common.print(&backends)
}

pub fn enable(instance: &Instance, args: EnableArgs) -> Result<()> {
    if args.common.own {
        return args.common.own(instance).enable(args.wait);
    }
    let mut backends = args.common.send(instance, false)?;
    if args.wait {
        let lack = |it: &BackendProgress| {
            (it.state != Condition::Up).then(|| format!("not up, but {}", it.state.name()))
        };
        backends = args.common.wait(instance, backends, lack)?;
    }
    args.common.print(&backends)
}

impl Common {
    fn own<'a>(&self, instance: &'a Instance) -> Own<'a> {
        Own { instance, timeout: self.timeout, format: self.format }
    }

    fn send(&self, instance: &Instance, drained: bool) -> Result<Vec<BackendProgress>> {
        let selection =
            Selection { backends: self.backends.clone(), service: self.service.clone() };
        client::ask(instance, &Request::Drain { selection, drained })
    }

    /// Polls until `lack` finds nothing to say of any.
    fn wait(
        &self,
        instance: &Instance,
        backends: Vec<BackendProgress>,
        mut lack: impl FnMut(&BackendProgress) -> Option<String>,
    ) -> Result<Vec<BackendProgress>> {
        let mut names = Drains::new();
        for backend in &backends {
            names.entry(backend.service.clone()).or_default().insert(backend.backend.clone());
        }
        let request = Request::Progress(names);
        progress::wait(
            backends,
            self.timeout,
            || client::ask(instance, &request),
            |backends| {
                let awaited: Vec<_> =
                    backends.iter().filter_map(|it| Some((it, lack(it)?))).collect();
                let (BackendProgress { service, backend, .. }, lacking) = awaited.first()?;
                let (done, all) = (backends.len() - awaited.len(), backends.len());
                Some(format!("{backend} of service {service:?} is {lacking}; {done} of {all} done"))
            },
        )
    }

    fn print(&self, backends: &Vec<BackendProgress>) -> Result<()> {
        self.format.print(backends, |backends| {
            let line =
                |b: &BackendProgress| format!("{}: {} is {}", b.service, b.backend, b.state.name());
            backends.iter().map(line).collect::<Vec<_>>().join("\n")
        })
    }
}

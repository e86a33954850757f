//! The command line.

mod cluster;
mod doctor;
mod drain;
mod drain_self;
mod explain;
mod import;
mod log;
mod manuals;
mod output;
mod paint;
mod progress;
mod render;
mod simulate;
mod status;
mod table;

use std::{
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use ipnet::IpNet;
use lb_core::{
    flows::FlowFilter,
    text::{address_or_prefix, count},
};
use output::Format;
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::{
    backend, capture, config_file,
    control::{Request, client},
    controller, daemon,
    host::requirements,
    instance::Instance,
};

const DEFAULT_FILE: &str = "/etc/turnout/turnout.toml";

/// A layer-4 load balancer on XDP.
#[derive(Parser)]
#[command(name = "turnout", version)]
pub struct Cli {
    /// Which of this host's balancers is meant
    #[arg(
        long,
        global = true,
        env = "TURNOUT_INSTANCE",
        default_value = "default",
        value_name = "NAME"
    )]
    instance: Instance,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Attach, or adopt what an earlier run left, then check health and serve commands
    Run {
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
        /// Start even if the file's changes break live connections
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        log: log::Args,
    },
    /// Validate a file, without root or a network
    Check {
        #[arg(default_value = DEFAULT_FILE)]
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Show what a reload would change, and the share of slots that would move
    Plan {
        /// [default: the running controller's file]
        file: Option<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Apply the file, all or nothing, and return when it is in force
    Reload {
        /// Apply it even if that breaks live connections
        #[arg(long)]
        force: bool,
    },
    /// Show services, backends, health, shares, rates and drops
    Status(status::Args),
    /// Give backends no new flows, and let them keep the ones that they have
    Drain(drain::DrainArgs),
    /// Put drained backends back in rotation
    Enable(drain::EnableArgs),
    /// Show the service, slot, backend and next hop that a flow gets, and why
    Explain(explain::Args),
    /// Write pcapng of the packets that tcpdump cannot see, each with its verdict
    Capture(capture::Args),
    /// Test the host and each backend's set-up, and print the fix for each fault
    Doctor(doctor::Args),
    /// List the tracked flows
    Flows {
        /// Only those of this service
        #[arg(long)]
        service: Option<String>,
        /// Only those of this backend, by name or address
        #[arg(long)]
        backend: Option<String>,
        /// Only those from this address or prefix
        #[arg(long, value_parser = address_or_prefix)]
        client: Option<IpNet>,
        /// List no more than this many
        #[arg(long, default_value_t = 10_000)]
        limit: usize,
        #[command(flatten)]
        format: Format,
    },
    /// Compare the schedulers under a change of backends, without root or a network
    Simulate(simulate::Args),
    /// Print the equivalent of another balancer's file, and list what has none
    Import(import::Args),
    /// Write man pages and shell completions below a folder such as /usr/local/share
    #[command(hide = true)]
    Manuals { share: PathBuf },
    /// End forwarding and the controller, and remove all that they added to the host
    Detach,
    /// Show a cluster, publish its services, or register a backend in it
    Cluster(cluster::Args),
    /// Run on a backend: hold the service addresses, and unwrap tunnels to them
    Backend(backend::Args),
}

impl Cli {
    pub fn run(self) -> Result<()> {
        let instance = &self.instance;
        match self.command {
            Command::Run { file, force, log } => {
                log.start()?;
                block_on(daemon::run(instance, &file, force))
            }
            Command::Check { file, format } => check(&file, format),
            Command::Plan { file, format } => {
                let file = file.map(std::path::absolute).transpose()?;
                format.print(&client::ask(instance, &Request::Plan { file })?, render::plan)
            }
            Command::Reload { force } => {
                client::ask::<()>(instance, &Request::Reload { force })?;
                output::print("reloaded")
            }
            Command::Status(args) => status::run(instance, &args),
            Command::Drain(args) => drain::drain(instance, args),
            Command::Enable(args) => drain::enable(instance, args),
            Command::Explain(args) => explain::run(instance, args),
            Command::Capture(args) => capture::run(instance, &args),
            Command::Doctor(args) => block_on(doctor::run(instance, args)),
            Command::Flows { service, backend, client, limit, format } => {
                let request = Request::Flows(FlowFilter { service, backend, client, limit });
                format.print(&client::ask(instance, &request)?, render::flows)
            }
            Command::Simulate(args) => simulate::run(args),
            Command::Cluster(args) => cluster::run(instance, args),
            Command::Import(args) => import::run(args),
            Command::Manuals { share } => manuals::write(Self::command(), &share),
            Command::Detach => detach(instance),
            Command::Backend(args) => block_on(backend::run(args, &instance.run_dir())),
        }
    }
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    // `work` has this thread. Tasks get another, so a long reload cannot time them out.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // Time enough to drop each task, which kills the commands that it started.
    runtime.shutdown_timeout(crate::runtime::task::WIND_DOWN);
    outcome
}

fn check(file: &Path, format: Format) -> Result<()> {
    #[derive(Serialize)]
    struct Summary {
        services: usize,
        backends: usize,
    }
    let services = config_file::load(file)?.services;
    let backends = services.iter().map(|service| service.entries()).sum();
    format.print(&Summary { services: services.len(), backends }, |summary| {
        let (services, backends) =
            (count(summary.services, "service"), count(summary.backends, "backend"));
        format!("{} is valid: {services}, {backends}", file.display())
    })
}

fn detach(instance: &Instance) -> Result<()> {
    log::Args::plain(LevelFilter::WARN).start()?;
    requirements::root()?;
    loop {
        if let Some(_lock) = instance.lock()? {
            controller::remove_all(instance)?;
            break;
        }
        if client::try_ask::<()>(instance, &Request::Detach)?.is_some() {
            break;
        }
        // A controller is between taking the lock and listening, or between closing both.
        thread::sleep(Duration::from_millis(20));
    }
    output::print("detached")
}

//! `cluster status`, `cluster apply` and `cluster register`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use lb_cluster::Client;
use lb_core::{
    cluster::{Bulletin, ClusterStatus, Revision},
    config::{ClusterConfig, Endpoint, SharedFiles, can_be_backend, load_cluster, parse_duration},
    text::{count, printable},
};
use serde::Serialize;
use tokio::time::{Instant, sleep};
use tracing::level_filters::LevelFilter;

use super::{DEFAULT_FILE, block_on, log, output::Format, progress::POLL, table::table};
use crate::{
    config_file::FileSystem,
    control::{Request, client},
    host::requirements,
    instance::Instance,
    runtime::stop_signal,
};

#[derive(clap::Args)]
pub struct Args {
    /// A file with the cluster's [cluster] table [default: the running controller's, or else
    /// /etc/turnout/turnout.toml]
    #[arg(long, global = true, env = "TURNOUT_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the members, the leader, and whether their tables agree
    Status {
        #[command(flatten)]
        format: Format,
    },
    /// Publish a file of services, and return when every member has them in force
    Apply(Apply),
    /// Run on a backend: keep it in a service for as long as this command runs
    Register {
        service: String,
        /// The backend's own, with a port only for NAT
        #[arg(value_parser = backend_address)]
        address: Endpoint,
    },
}

#[derive(clap::Args)]
struct Apply {
    file: PathBuf,
    /// Publish it even if that breaks live connections
    #[arg(long)]
    force: bool,
    /// Only validate it, without etcd
    #[arg(long)]
    check: bool,
    /// Exit 1 if the members take longer than this
    #[arg(long, default_value = "1m", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Applied {
    services: usize,
    /// Those that have them in force.
    members: Option<usize>,
}

fn backend_address(text: &str) -> Result<Endpoint, &'static str> {
    let endpoint = Endpoint::parse(text.trim()).filter(|it| can_be_backend(it.address));
    endpoint.ok_or("write an address that the balancers can send to, such as 10.0.0.11")
}

pub fn run(instance: &Instance, args: Args) -> Result<()> {
    let settings = || settings(instance, args.config.as_deref());
    match args.command {
        Command::Status { format } => block_on(async {
            let config = settings()?;
            format.print(&Client::connect(&config).await?.status(&config.name).await?, text)
        }),
        Command::Apply(args) => block_on(apply(&args, settings)),
        Command::Register { service, address } => block_on(async {
            log::Args::plain(LevelFilter::INFO).start()?;
            lb_cluster::register(&settings()?, service.trim(), address, stop_signal()?).await
        }),
    }
}

fn settings(instance: &Instance, file: Option<&Path>) -> Result<ClusterConfig> {
    if file.is_none()
        && requirements::root().is_ok()
        && let Some(Some(running)) = client::try_ask(instance, &Request::Cluster)?
    {
        return Ok(running);
    }
    load_cluster(file.unwrap_or(Path::new(DEFAULT_FILE)), &FileSystem)
        .context("cannot tell which cluster is meant, from a running member or from --config")
}

async fn apply(args: &Apply, settings: impl FnOnce() -> Result<ClusterConfig>) -> Result<()> {
    let files = SharedFiles::gather(&args.file, &FileSystem)?;
    let services = files.services()?;
    let mut applied = Applied { services: services.len(), members: None };
    if !args.check {
        let client = Client::connect(&settings()?).await?;
        let published = lb_cluster::publish(&client, &files, &services, args.force).await?;
        let members = wait_for_members(&client, published, args.timeout).await;
        applied.members = Some(members.context("the services are published")?);
    }
    args.format.print(&applied, |applied| {
        let services = count(applied.services, "service");
        match applied.members {
            Some(members) => {
                format!("published {services}, in force on {}", count(members, "member"))
            }
            None => format!("{} is valid: {services}", args.file.display()),
        }
    })
}

async fn wait_for_members(
    client: &Client,
    (digest, revision): (u64, Revision),
    patience: Duration,
) -> Result<usize> {
    let started = Instant::now();
    loop {
        let inbox = client.bulletins().await?;
        let refusal =
            |it: &Bulletin| it.refusal.clone().filter(|(refused, _)| *refused == revision);
        let behind = || inbox.bulletins().filter(|(_, it)| it.services != Some(digest));
        if let Some((node, _)) = behind().find(|(_, bulletin)| refusal(bulletin).is_none()) {
            ensure!(client.latest_services().await? == Some(digest), "others have replaced them");
            let waited = humantime::format_duration(patience);
            ensure!(started.elapsed() < patience, "after {waited}, {node:?} has yet to follow");
            sleep(POLL.max(started.elapsed() / 20)).await;
        } else if let Some((node, (_, why))) =
            behind().find_map(|(node, it)| Some((node, refusal(it)?)))
        {
            let all = count(behind().count(), "member");
            bail!("the ones before stay in force on {all}. {node:?} says: {}", printable(&why));
        } else {
            return Ok(inbox.bulletins().count());
        }
    }
}

pub(super) fn text(status: &ClusterStatus) -> String {
    let rows = status.members.iter().map(|member| {
        let roles = [
            (status.leader.as_ref() == Some(&member.node), "leader"),
            (member.holds_claims, "holder"),
        ];
        let roles: Vec<_> =
            roles.into_iter().filter_map(|(has, role)| has.then_some(role)).collect();
        [
            printable(&member.node),
            roles.join(", "),
            if member.agrees { "agree" } else { "differ" }.to_owned(),
            member.sync.map(|address| address.to_string()).unwrap_or_default(),
            printable(member.problem.as_deref().unwrap_or_default()),
        ]
    });
    let members = table(["NODE", "ROLE", "TABLES", "SYNC", "PROBLEM"], &[], rows);
    let problems = status.problems.iter().map(|it| format!("warning: {}", printable(it)));
    let lines = [printable(&status.to_string())].into_iter().chain(problems);
    lines.chain((!status.members.is_empty()).then_some(members)).collect::<Vec<_>>().join("\n")
}

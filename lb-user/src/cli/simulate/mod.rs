//! `turnout simulate`.

mod plot;
mod text;

use std::{
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use lb_core::{
    config::{Scheduler, limits, parse_duration},
    simulate::{self, Change, Lifetimes, Question, Traffic},
};

use super::{DEFAULT_FILE, output::Format};
use crate::config_file;

#[derive(clap::Args)]
pub struct Args {
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// Which of the file's services, if it has several
    #[arg(long)]
    service: Option<String>,
    /// In place of a file: so many equal backends, named 1 to N
    #[arg(
        long,
        value_name = "N",
        conflicts_with_all = ["file", "service"],
        value_parser = value_parser!(u16).range(1..=limits::BACKENDS_PER_SERVICE as i64)
    )]
    backends: Option<u16>,
    /// Only these, separated by commas
    #[arg(long, value_name = "NAME", value_delimiter = ',', ignore_case = true, value_parser = scheduler())]
    scheduler: Vec<Scheduler>,
    /// How many random clients or keys
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = flow_count())]
    flows: u32,
    /// In place of random flows: the ids 0 to N-1, unhashed
    #[arg(long, value_name = "N", conflicts_with = "flows", value_parser = flow_count())]
    ids: Option<u32>,
    /// A backend's mean time to failure, such as 30d, for the service's availability
    #[arg(long, value_name = "DURATION", requires = "mttr", value_parser = mean_time)]
    mttf: Option<Duration>,
    /// Its mean time to repair
    #[arg(long, value_name = "DURATION", requires = "mttf", value_parser = mean_time)]
    mttr: Option<Duration>,
    /// Also draw the result in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
#[group(multiple = false)]
#[command(next_help_heading = "The change (by default, one more backend)")]
struct ChangeArgs {
    /// Add a backend
    #[arg(long, value_name = "NAME[=WEIGHT]", value_parser = addition)]
    add: Option<Change>,
    /// Take a backend out of the file
    #[arg(long, value_name = "BACKEND")]
    remove: Option<String>,
    /// Let a backend fail its checks
    #[arg(long, value_name = "BACKEND")]
    fail: Option<String>,
    /// Give a backend a new weight
    #[arg(long, value_name = "BACKEND=WEIGHT", value_parser = new_weight)]
    weight: Option<Change>,
}

pub fn run(args: Args) -> Result<()> {
    let config = match args.backends {
        Some(count) => simulate::numbered_backends(count)?,
        None if args.file.as_os_str() == DEFAULT_FILE
            && matches!(fs::exists(DEFAULT_FILE), Ok(false)) =>
        {
            bail!("there is no {DEFAULT_FILE}; name a file, or use --backends N")
        }
        None => config_file::load(&args.file)?,
    };
    let ChangeArgs { add, remove, fail, weight } = args.change;
    let question = Question {
        service: args.service,
        change: (add.or(weight))
            .or(remove.map(|backend| Change::Remove { backend }))
            .or(fail.map(|backend| Change::Fail { backend })),
        schedulers: args.scheduler,
        traffic: args.ids.map_or(Traffic::Flows(args.flows), Traffic::Ids),
        lifetimes: (args.mttf.zip(args.mttr))
            .map(|(to_failure, to_repair)| Lifetimes { to_failure, to_repair }),
    };
    let report = simulate::run(&config, question, &|work| {
        let start = Instant::now();
        work();
        start.elapsed()
    })?;
    if let Some(path) = &args.plot {
        fs::write(path, plot::draw(&report))
            .with_context(|| format!("cannot write the plot to {}", path.display()))?;
    }
    args.format.print(&report, text::report)
}

fn scheduler() -> impl TypedValueParser<Value = Scheduler> {
    PossibleValuesParser::new(Scheduler::SPREADING.map(Scheduler::name)).map(|name| {
        let mut all = Scheduler::SPREADING.into_iter();
        all.find(|it| it.name().eq_ignore_ascii_case(&name)).expect("clap took it from this list")
    })
}

fn flow_count() -> impl TypedValueParser<Value = u32> {
    value_parser!(u32).range(1..=i64::from(Traffic::MOST))
}

fn mean_time(text: &str) -> Result<Duration> {
    let time = parse_duration(text).map_err(|error| anyhow!("it {error}"))?;
    ensure!(!time.is_zero(), "it must be above zero");
    Ok(time)
}

fn addition(text: &str) -> Result<Change> {
    let (backend, weight) =
        if text.contains('=') { name_and_weight(text)? } else { (text.trim().to_owned(), 1) };
    Ok(Change::Add { backend, weight })
}

fn new_weight(text: &str) -> Result<Change> {
    name_and_weight(text).map(|(backend, weight)| Change::Weight { backend, weight })
}

fn name_and_weight(text: &str) -> Result<(String, u16)> {
    let parts = text.rsplit_once('=');
    parts
        .and_then(|(name, weight)| Some((name.trim().to_owned(), weight.trim().parse().ok()?)))
        .with_context(|| format!("write a backend, = and a weight from 0 to {}", limits::WEIGHT))
}

//! What each scheduler makes of one change to a service, by the code that a balancer runs.

mod availability;
mod change;
mod offline;
mod pool;
mod traffic;
mod trial;
mod world;

use std::{sync::Arc, time::Duration};

pub use availability::{Availability, Lifetimes};
pub use change::Change;
pub use offline::{Memory, Offline};
pub use pool::numbered_backends;
use serde::Serialize;
pub use traffic::Traffic;
pub use trial::{Outcome, Ranges};
pub use world::{HZ, World, empty};

use crate::{
    config::{Config, Scheduler, ServiceConfig},
    text::list,
};

#[derive(Debug, thiserror::Error)]
pub enum SimulateError {
    #[error("the file has no services; add one, or use --backends N")]
    NoServices,
    #[error("the file has several services; choose one with --service: {0}")]
    SeveralServices(String),
    #[error("there is no service {name:?}; the file has {known}")]
    UnknownService { name: String, known: String },
    #[error("there is no backend {name:?}; the service has {known}")]
    UnknownBackend { name: String, known: String },
    #[error("backend {0:?} is there already; add another name, or use --weight")]
    KnownBackend(String),
    #[error("the service has check = \"none\", so no check would notice a failure; use --remove")]
    Unchecked,
    #[error("failover sends every flow to one backend; choose a service that spreads them")]
    Failover,
    #[error("the service finds its backends as it runs; list their addresses, or use --backends N")]
    Discovered,
    #[error("no backend would take flows; give one a weight")]
    NoTakers,
    #[error("{} would refuse these backends: {why}", scheduler.name())]
    Refused { scheduler: Scheduler, why: String },
}

type Result<T> = std::result::Result<T, SimulateError>;

pub struct Question {
    /// May be left out if there is only one.
    pub service: Option<String>,
    /// By default, a backend is added.
    pub change: Option<Change>,
    /// If empty, all that suit the service.
    pub schedulers: Vec<Scheduler>,
    pub traffic: Traffic,
    pub lifetimes: Option<Lifetimes>,
}

#[derive(Serialize)]
pub struct Report {
    pub service: String,
    /// Before the change.
    pub backends: usize,
    pub change: Change,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub schedulers: Vec<Outcome>,
    /// Why any scheduler is left out.
    pub skipped: Vec<String>,
    /// Of the service before the change.
    pub availability: Option<Availability>,
}

/// Runs some work, and says how long it took.
pub type Stopwatch<'a> = &'a dyn Fn(&dyn Fn()) -> Duration;

pub fn run(config: &Config, question: Question, stopwatch: Stopwatch) -> Result<Report> {
    let Question { service, change, schedulers: named, traffic, lifetimes } = question;
    let service = find_service(config, service)?;
    if service.scheduler == Scheduler::Failover {
        return Err(SimulateError::Failover);
    } else if !service.templates.is_empty() {
        return Err(SimulateError::Discovered);
    }
    let before = pool::Pool::of(service, config.seed);
    let mut change = change.unwrap_or_else(|| Change::default_for(&before));
    let after = change.apply(&before)?;
    if matches!(change, Change::Fail { .. }) && service.checks.is_empty() {
        return Err(SimulateError::Unchecked);
    }

    let trial = trial::Trial { before: &before, after: &after, traffic, stopwatch };
    let (mut schedulers, mut skipped) = (Vec::new(), Vec::new());
    for scheduler in
        Scheduler::SPREADING.into_iter().filter(|it| named.is_empty() || named.contains(it))
    {
        // What the service's own scheduler refuses cannot be done at all.
        let is_optional = named.is_empty() && scheduler != service.scheduler;
        match trial.run(scheduler) {
            Ok(outcomes) => schedulers.extend(outcomes),
            Err(why @ SimulateError::Refused { .. }) if is_optional => {
                skipped.push(why.to_string())
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Report {
        service: service.name.clone(),
        backends: service.backends.len(),
        change,
        traffic,
        schedulers,
        skipped,
        availability: lifetimes.map(|it| Availability::of(service, &before, it)).transpose()?,
    })
}

fn find_service(config: &Config, name: Option<String>) -> Result<&Arc<ServiceConfig>> {
    let known = || list(config.services.iter().map(|service| &*service.name));
    match (name, &config.services[..]) {
        (_, []) => Err(SimulateError::NoServices),
        (None, [only]) => Ok(only),
        (None, _) => Err(SimulateError::SeveralServices(known())),
        (Some(name), all) => (all.iter().find(|service| service.name == name))
            .ok_or_else(|| SimulateError::UnknownService { name, known: known() }),
    }
}

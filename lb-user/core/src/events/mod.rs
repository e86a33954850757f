//! What an operator is told, in the log and through `notify`.

mod backlog;
mod changes;

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc, time::SystemTime};

pub use backlog::Backlog;
pub use changes::changes;
use serde::{Deserialize, Serialize};

use crate::standing::{Reason, describe};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "event", rename_all = "lowercase")]
pub enum Event {
    Backend {
        service: Arc<str>,
        backend: Arc<str>,
        address: IpAddr,
        /// A condition's name, `cut` or `gone`.
        state: &'static str,
        reason: Option<String>,
    },
    Service {
        service: Arc<str>,
        state: &'static str,
        reason: Option<String>,
    },
    Primary {
        service: Arc<str>,
        backend: Option<Arc<str>>,
        address: Option<IpAddr>,
        previous: Option<Arc<str>>,
    },
    /// This balancer has ceased or begun to ask for traffic.
    Standing {
        withheld: BTreeSet<Reason>,
    },
    Reload {
        file: String,
        error: Option<String>,
    },
    /// Stands where the events that found no room would have.
    Dropped {
        count: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

/// What an event is about, as fields for the log.
#[derive(Default, Deserialize)]
pub struct Subject {
    #[serde(rename = "event")]
    pub kind: String,
    pub service: Option<String>,
    pub backend: Option<String>,
    pub state: Option<String>,
}

const CUT: &str = "cut";
const GONE: &str = "gone";

impl Event {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Reload { error: Some(_), .. } => Severity::Error,
            Self::Backend { reason: Some(_), .. }
            | Self::Service { reason: Some(_), .. }
            | Self::Primary { previous: Some(_), .. }
            | Self::Dropped { .. } => Severity::Warning,
            Self::Standing { withheld } if !withheld.is_empty() => Severity::Warning,
            _ => Severity::Info,
        }
    }

    pub fn subject(&self) -> Subject {
        serde_json::to_value(self).and_then(serde_json::from_value).unwrap_or_default()
    }

    /// One line, with its end.
    pub fn to_json(&self, time: SystemTime) -> String {
        #[derive(Serialize)]
        struct Line<'a> {
            #[serde(flatten)]
            event: &'a Event,
            time: String,
            message: String,
        }
        let time = humantime::format_rfc3339_millis(time).to_string();
        let line = Line { event: self, time, message: self.to_string() };
        serde_json::to_string(&line).expect("it is plain data") + "\n"
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let because = |reason: &Option<String>| {
            reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
        };
        match self {
            Self::Backend { service, backend, state, reason, .. } => match *state {
                CUT => write!(f, "{service}: {backend} is cut, and loses the flows that it had"),
                GONE => write!(f, "{service}: {backend} has drained and is gone"),
                _ => write!(f, "{service}: {backend} is {state}{}", because(reason)),
            },
            Self::Service { service, state, reason } => {
                write!(f, "service {service} is {state}{}", because(reason))
            }
            Self::Primary { service, backend, previous, .. } => {
                match backend {
                    Some(backend) => write!(f, "{service}: {backend} is the primary"),
                    None => write!(f, "{service}: there is no primary"),
                }?;
                previous.iter().try_for_each(|previous| write!(f, ", in place of {previous}"))
            }
            Self::Standing { withheld } => write!(f, "this balancer is {}", describe(withheld)),
            Self::Reload { file, error: None } => write!(f, "reloaded {file}"),
            Self::Reload { error: Some(error), .. } => {
                write!(f, "not reloaded, so the configuration before stays in force: {error}")
            }
            Self::Dropped { count } => {
                write!(f, "notify fell behind, and missed {count} of the events in the log")
            }
        }
    }
}

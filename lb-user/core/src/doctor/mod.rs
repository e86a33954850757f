//! `turnout doctor`: what to try on each backend, and what the answers mean.

mod diagnosis;
mod patient;
mod routes;

pub use diagnosis::{Answer, Answers, backend_findings};
pub use patient::{Approach, Patient, Trial, Trials, Wrapping};
pub use routes::route_findings;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// It works, but worse than it could, or there is no telling.
    Warning,
    Fault,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    /// One word for what was tested, such as `kernel` or `arp`.
    pub check: &'static str,
    /// An interface, a service or one of its backends. Empty for the host.
    pub subject: String,
    pub message: String,
    /// Unless the message ends with it.
    pub fix: Option<String>,
}

impl Finding {
    pub fn new(level: Level, check: &'static str, subject: &str, message: impl ToString) -> Self {
        Self { level, check, subject: subject.to_owned(), message: message.to_string(), fix: None }
    }

    #[must_use]
    pub fn fixed_by(self, fix: impl ToString) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    /// For an error that ends with its remedy, after a semicolon.
    pub fn refusal(level: Level, check: &'static str, subject: &str, error: &str) -> Self {
        match error.split_once("; ") {
            Some((message, fix)) => Self::new(level, check, subject, message).fixed_by(fix),
            None => Self::new(level, check, subject, error),
        }
    }
}

//! Why a try did not pass, and whether that says anything about the backend.

use std::{fmt::Display, io, time::Duration};

use nix::errno::Errno;

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// With the reason, which never quotes what the backend sent.
    Backend(String),
    /// The same, but the backend said so itself, and another try would not make it surer.
    Definite(String),
    /// The try counts neither way.
    Inconclusive,
}

impl Failure {
    pub fn timed_out(timeout: Duration) -> Self {
        Self::Backend(format!("no answer within {}", humantime::format_duration(timeout)))
    }

    /// Says what could not be done, if the fault counts at all.
    pub fn because(what: impl Display, error: &io::Error) -> Self {
        match Self::from(error) {
            Self::Inconclusive => Self::Inconclusive,
            _ => Self::Backend(format!("{what}: {error}")),
        }
    }
}

/// Gives a whole try its time.
pub async fn within<T>(
    limit: Duration,
    attempt: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(limit, attempt).await.map_err(|_| Failure::timed_out(limit))?
}

impl From<&io::Error> for Failure {
    fn from(error: &io::Error) -> Self {
        use Errno::{EADDRINUSE, EADDRNOTAVAIL, EAGAIN, EMFILE, ENFILE, ENOBUFS, ENOMEM, ENOSPC};
        match error.raw_os_error().map(Errno::from_raw) {
            // This host is out of descriptors, memory, epoll watches or ports.
            Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | ENOSPC | EADDRINUSE | EAGAIN) => {
                Self::Inconclusive
            }
            Some(EADDRNOTAVAIL) => Self::Backend("this host has no address to send from".into()),
            Some(errno) => Self::Backend(errno.desc().to_lowercase()),
            None => Self::Backend(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(error) => super::tls::explain(error),
                None => error.kind().to_string(),
            }),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

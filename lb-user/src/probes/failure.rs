//! Why a try did not pass, and whether that says anything about the backend.

use std::{io, time::Duration};

use nix::errno::Errno;

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// With the reason, which never quotes what the backend sent.
    Backend(String),
    /// The try counts neither way.
    Inconclusive,
}

impl Failure {
    pub fn timed_out(timeout: Duration) -> Self {
        Self::Backend(format!("no answer within {}", humantime::format_duration(timeout)))
    }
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
            None => Self::Backend(error.kind().to_string()),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::from(&error)
    }
}

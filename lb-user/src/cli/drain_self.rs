//! `drain --self` and `enable --self`.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::{output::Format, progress};
use crate::{
    control::{OwnProgress, Request, client},
    instance::Instance,
};

pub struct Own<'a> {
    pub instance: &'a Instance,
    pub timeout: Option<Duration>,
    pub format: Format,
}

impl Own<'_> {
    /// With `idle`, returns only once nothing has been forwarded for so long.
    pub fn drain(&self, idle: Option<Duration>) -> Result<()> {
        let first = self.ask(Some(true))?;
        ensure!(first.standing.announced.is_empty(), "routes are left; the log says why");
        let mut last = (first.packets, Instant::now());
        self.report_once(first, |progress| {
            if last.0 != progress.packets {
                last = (progress.packets, Instant::now());
            }
            let is_busy = idle.is_some_and(|idle| last.1.elapsed() < idle);
            is_busy.then(|| format!("this balancer is still getting packets, {} so far", last.0))
        })
    }

    pub fn enable(&self, wait: bool) -> Result<()> {
        self.report_once(self.ask(Some(false))?, |OwnProgress { standing, .. }| {
            (wait && !standing.serving).then(|| standing.to_string())
        })
    }

    fn ask(&self, drained: Option<bool>) -> Result<OwnProgress> {
        client::ask(self.instance, &Request::Standing { drained })
    }

    /// Polls until `obstacle` finds none.
    fn report_once(
        &self,
        first: OwnProgress,
        obstacle: impl FnMut(&OwnProgress) -> Option<String>,
    ) -> Result<()> {
        let progress = progress::wait(first, self.timeout, || self.ask(None), obstacle)?;
        self.format.print(&progress, |progress| progress.standing.to_string())
    }
}

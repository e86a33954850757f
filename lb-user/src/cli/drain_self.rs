//! `drain --self` and `enable --self`.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};

use super::{drain::POLL, output::Format, progress::Progress};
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
        mut progress: OwnProgress,
        mut obstacle: impl FnMut(&OwnProgress) -> Option<String>,
    ) -> Result<()> {
        let (started, mut shown) = (Instant::now(), Progress::default());
        while let Some(obstacle) = obstacle(&progress) {
            if let Some(timeout) = self.timeout.filter(|timeout| started.elapsed() >= *timeout) {
                bail!("after {}, {obstacle}", humantime::format_duration(timeout));
            }
            shown.show(&obstacle);
            thread::sleep(POLL);
            progress = self.ask(None)?;
        }
        drop(shown);
        self.format.print(&progress, |progress| progress.standing.to_string())
    }
}

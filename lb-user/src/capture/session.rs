//! One run of `capture`, which may outlast several of the balancer's programs.

use std::{
    fs::File,
    io::Read,
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use anyhow::Result;
use lb_common::capture::Sighting;
use lb_core::capture::Legend;
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::{
        signal::{SigSet, Signal},
        signalfd::SignalFd,
    },
};

use super::{Args, file::CaptureFile};
use crate::{
    control::{Request, client},
    dataplane::{CaptureSite, Recorder},
    instance::Instance,
    runtime::remark,
};

/// Packets between two looks at signals, and milliseconds between two looks at an empty ring.
const BATCH: usize = 1024;
const PAUSE: u8 = 10;
/// A reload may add backends, which then get their names this soon.
const LEGEND_LIFE: Duration = Duration::from_secs(1);

pub struct Session<'a> {
    instance: &'a Instance,
    args: &'a Args,
    legend: (Legend, Instant),
    out: &'a File,
    file: CaptureFile<&'a File>,
    stop_signals: SignalFd,
    pub captured: u64,
    pub missed: u64,
}

#[derive(PartialEq)]
enum End {
    /// The controller has replaced the program, or has exited.
    Interrupted,
    Finished,
}

impl<'a> Session<'a> {
    pub fn new(
        instance: &'a Instance,
        args: &'a Args,
        legend: Legend,
        out: &'a File,
    ) -> Result<Self> {
        let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
        signals.thread_block()?;
        let (legend, file) = ((legend, Instant::now()), CaptureFile::new(out)?);
        let stop_signals = SignalFd::new(&signals)?;
        Ok(Self { instance, args, legend, out, file, stop_signals, captured: 0, missed: 0 })
    }

    pub fn run(&mut self) -> Result<()> {
        self.file.flush()?;
        let mut greeting = "capturing";
        loop {
            let (mut recorder, connection) = self.attach()?;
            remark(greeting);
            let end = self.record(&mut recorder, &connection);
            self.missed += recorder.missed()?;
            if end? == End::Finished {
                return Ok(());
            }
            greeting = "capturing again; packets that came during the reload are missing";
            self.renew_legend()?;
        }
    }

    fn renew_legend(&mut self) -> Result<()> {
        self.legend = (client::ask(self.instance, &Request::Legend)?, Instant::now());
        Ok(())
    }

    /// Tries again if a reload has come in between.
    fn attach(&self) -> Result<(Recorder, UnixStream)> {
        let site = || client::ask::<CaptureSite>(self.instance, &Request::CaptureSite);
        let filter = self.args.filter(&self.legend.0)?;
        loop {
            let before = site()?;
            let attempt = Recorder::load(&before, &filter).and_then(|recorder| {
                let request = Request::Capture { program: recorder.pin.clone() };
                Ok((recorder, client::hold(self.instance, &request)?))
            });
            if attempt.is_ok() || site()? == before {
                return attempt;
            }
        }
    }

    fn record(&mut self, recorder: &mut Recorder, mut connection: &UnixStream) -> Result<End> {
        let mut is_idle = false;
        loop {
            let mut watched = [
                PollFd::new(connection.as_fd(), PollFlags::POLLIN),
                PollFd::new(self.stop_signals.as_fd(), PollFlags::POLLIN),
                // It shows only errors, such as a pipe's reader having left.
                PollFd::new(self.out.as_fd(), PollFlags::empty()),
            ];
            poll(&mut watched, if is_idle { PAUSE } else { 0 })?;
            let [has_news, is_told_to_stop, is_unread] = watched.map(|it| it.any() == Some(true));
            let is_over = has_news && connection.read(&mut [0; 4096]).unwrap_or(0) == 0;
            if is_told_to_stop {
                // The controller then ends the capture, so even a flood lets the ring run empty.
                connection.shutdown(Shutdown::Read)?;
            }
            is_idle = self.read_batch(recorder)?;
            if is_unread || self.is_complete() || (is_told_to_stop && is_idle) {
                return Ok(End::Finished);
            } else if is_over && is_idle {
                return Ok(End::Interrupted);
            }
        }
    }

    fn is_complete(&self) -> bool {
        Some(self.captured) == self.args.count
    }

    /// Whether that has emptied the ring.
    fn read_batch(&mut self, recorder: &mut Recorder) -> Result<bool> {
        let mut read = 0;
        while read < BATCH
            && !self.is_complete()
            && let Some(added) = recorder.next(|sighting, frames| self.add(sighting, frames))
        {
            added?;
            read += 1;
        }
        self.file.flush()?;
        Ok(read < BATCH)
    }

    fn add(&mut self, sighting: &Sighting, frames @ [before, after]: [&[u8]; 2]) -> Result<()> {
        let (legend, made) = &self.legend;
        if made.elapsed() > LEGEND_LIFE && !legend.caption(sighting, before, after).is_complete {
            self.renew_legend()?;
        }
        let caption = self.legend.0.caption(sighting, before, after);
        if self.args.service.as_deref().is_none_or(|name| caption.services.contains(&name)) {
            self.file.add(sighting, frames, &caption.text)?;
            self.captured += 1;
        }
        Ok(())
    }
}

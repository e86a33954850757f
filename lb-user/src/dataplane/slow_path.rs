//! The controller's end of the [slow path](lb_common::slow). It has a thread of its own, so that
//! a flood delays no check and no change.

use std::{os::fd::AsFd, sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use aya::{
    maps::{MapData, RingBuf},
    programs::{TestRun, TestRunOptions, Xdp},
};
use lb_common::{
    headers::ETHERNET,
    slow::{Errand, LONGEST_FRAME, Replay},
};
use lb_core::{
    slow::{Deferred, Waiting, quoted_destination, split},
    time::Now,
};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::watch;
use tracing::debug;

use super::{Kernel, loaded::Loaded, mapped::Mapped};
use crate::host::{FrameSender, PathReports, RawSender};

/// Frames that are taken between two looks at those that wait.
const BATCH: usize = 256;
/// Milliseconds between those looks when nothing comes.
const PATIENCE: u8 = 1;
/// A first fragment shows in its cell while another CPU is still choosing its backend, or opening
/// its flow. The later ones must not overtake it.
const HEAD_START: Duration = Duration::from_millis(1);
/// Room for a tunnel's headers and a tag, and for what precedes the frame.
const MOST_GROWTH: usize = 128;
const XDP_TX: u32 = 3;

pub struct SlowPath(watch::Sender<Arc<Xdp>>);

struct Worker {
    program: watch::Receiver<Arc<Xdp>>,
    kernel: Arc<Kernel>,
    fragments: Arc<Mapped>,
    waiting: Waiting,
    packets: RawSender,
    frames: FrameSender,
    reports: PathReports,
    out: Vec<u8>,
}

impl SlowPath {
    /// Its maps pass from each set to the next, so it lasts as long as the process.
    pub fn start(loaded: &Loaded, kernel: Arc<Kernel>, reports: PathReports) -> Result<Self> {
        let ring = loaded.maps.ring()?;
        let (sender, program) = watch::channel(loaded.program.entry.clone());
        let worker = Worker {
            program,
            kernel,
            fragments: loaded.maps.shared.fragments.clone(),
            waiting: Waiting::default(),
            packets: RawSender::open()?,
            frames: FrameSender::open()?,
            reports,
            out: vec![0; LONGEST_FRAME + MOST_GROWTH],
        };
        let thread = thread::Builder::new().name("slow path".into());
        thread.spawn(|| worker.run(ring)).context("cannot start the slow path")?;
        Ok(Self(sender))
    }

    pub fn follow(&self, loaded: &Loaded) {
        self.0.send_replace(loaded.program.entry.clone());
    }
}

impl Worker {
    fn run(mut self, mut ring: RingBuf<MapData>) {
        loop {
            let entries = std::iter::from_fn(|| ring.next().map(|entry| Deferred::read(&entry)));
            let batch: Vec<_> = entries.take(BATCH).flatten().collect();
            let is_idle = batch.is_empty();
            if let Err(error) = self.work(batch) {
                debug!("the slow path lost packets: {error:#}");
            }
            if is_idle {
                let timeout =
                    if self.waiting.is_empty() { PollTimeout::NONE } else { PATIENCE.into() };
                // A signal only ends the wait early.
                let _ = poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], timeout);
            }
        }
    }

    fn work(&mut self, batch: Vec<Deferred>) -> Result<()> {
        let now = self.kernel.now()?;
        batch.into_iter().for_each(|deferred| self.take(deferred, now));
        let due = self.waiting.take_due(self.fragments.shared(), now);
        if !due.is_empty() {
            thread::sleep(HEAD_START);
        }
        for fragment in due {
            match fragment.is_late(now) {
                true => self.give_up(&fragment),
                false => self.run_again(&fragment.frame, fragment.deferral.replay),
            }
        }
        Ok(())
    }

    fn take(&mut self, deferred: Deferred, now: Now) {
        let Deferred { deferral, frame } = &deferred;
        match deferral.errand {
            _ if deferred.is_late(now) => self.give_up(&deferred),
            Errand::ROUTE => self.packets.send(&frame[ETHERNET as usize..]),
            Errand::WAIT => self.waiting.add(deferred).iter().for_each(|old| self.give_up(old)),
            Errand::SPLIT => {
                let Some(pieces) = split(frame, deferral.size, fastrand::u32(..)) else {
                    return self.give_up(&deferred);
                };
                let mut replay = deferral.replay;
                for piece in pieces {
                    self.run_again(&piece, replay);
                    replay.packets = 0;
                }
            }
            _ => {
                if let (Some(backend), Ok(mtu)) =
                    (quoted_destination(frame), deferral.size.try_into())
                {
                    self.reports.report(backend, mtu);
                }
            }
        }
    }

    /// The program still has to count the frame, with the reason for which it drops it.
    fn give_up(&mut self, Deferred { deferral, frame }: &Deferred) {
        if deferral.replay.packets != 0 {
            self.run_again(frame, Replay { is_final: 1, ..deferral.replay });
        }
    }

    fn run_again(&mut self, frame: &[u8], replay: Replay) {
        let input = [bytemuck::bytes_of(&replay), frame].concat();
        // A `struct xdp_md`, with the offsets of the frame's start and end.
        let context = [size_of::<Replay>() as u32, input.len() as u32, 0, 0, 0, 0];
        let options = TestRunOptions {
            data_in: Some(&input),
            data_out: Some(&mut self.out),
            ctx_in: Some(bytemuck::bytes_of(&context)),
            ..TestRunOptions::new()
        };
        match self.program.borrow().test_run(options) {
            Ok(result) if result.return_value == XDP_TX => {
                let out = &self.out[..result.data_size_out as usize];
                let (replay, frame) = out.split_at(size_of::<Replay>());
                self.frames.send(bytemuck::pod_read_unaligned::<Replay>(replay).device, frame);
            }
            Ok(_) => {}
            Err(error) => debug!("cannot run a frame again: {:#}", anyhow::Error::from(error)),
        }
    }
}

//! What a controller holds, and what it has left in the kernel.

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use xtask::lab::INTERFACE;

use crate::connections::rig::{Rig, pinned};

/// What the allocator may keep for good.
const SLACK_KIB: u64 = 2048;

#[derive(Debug)]
pub struct Footprint {
    pub memory_kib: u64,
    descriptors: usize,
    /// A mapping keeps a map alive as a descriptor does.
    mapped_maps: usize,
    pins: usize,
    filters: usize,
}

impl Footprint {
    pub fn of(rig: &Rig) -> Result<Self> {
        let process = format!("/proc/{}", rig.turnout.id().context("no controller")?);
        // Checks come and go.
        let mut descriptors = usize::MAX;
        for _ in 0..50 {
            descriptors = descriptors.min(fs::read_dir(format!("{process}/fd"))?.count());
            thread::sleep(Duration::from_millis(17));
        }
        let lines = |command: &str| rig.lab.balancer.run(command).map(|it| it.lines().count());
        let filters = |way| lines(&format!("tc filter show dev {INTERFACE} {way}"));
        Ok(Self {
            memory_kib: rig.turnout.memory_kib()?,
            descriptors,
            mapped_maps: fs::read_to_string(format!("{process}/maps"))?.matches("bpf-map").count(),
            pins: lines(&format!("find {}", pinned::DIR))?,
            filters: filters("ingress")? + filters("egress")?,
        })
    }

    /// `before` is of the same controller, once it has done everything once.
    pub fn check_since(&self, before: &Self) -> Result<()> {
        let is_within = self.memory_kib <= before.memory_kib + SLACK_KIB
            && self.descriptors <= before.descriptors
            && self.mapped_maps <= before.mapped_maps;
        ensure!(is_within, "the controller grew from {before:?} to {self:?}");
        self.check_leftovers_since(before)
    }

    /// `before` may be of an earlier controller.
    pub fn check_leftovers_since(&self, before: &Self) -> Result<()> {
        let is_within = self.pins <= before.pins && self.filters <= before.filters;
        ensure!(is_within, "leftovers grew from {before:?} to {self:?}");
        Ok(())
    }
}

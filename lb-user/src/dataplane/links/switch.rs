//! Changing the program and the devices that it runs on, all or nothing.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use aya::programs::ProgramFd;
use lb_core::config::XdpMode;
use tracing::warn;

use super::{
    Links,
    attached::{Attached, NoNativeMode, attach},
    check_tags,
};
use crate::dataplane::{Change, link::Mode, pins::Pins, program::Program};

/// What it takes to undo one step of a switch.
enum Undo {
    Attached(u32),
    Updated(u32, ProgramFd),
    Detached(u32, Mode, ProgramFd),
}

impl Links {
    /// Runs `program` on the attach points and on no other device, all or nothing.
    pub fn switch(&mut self, program: &Program, change: &Change, pins: &Pins) -> Result<()> {
        self.remove(|attached| !attached.is_live());
        let config = change.balancer.config();
        match self.switch_in(self.mode_for(config, change.network), program, change, pins) {
            Err(error) if error.is::<NoNativeMode>() && config.xdp == XdpMode::Auto => {
                warn!("{error}, so all interfaces get the slower generic mode");
                self.switch_in(Mode::Generic, program, change, pins)
            }
            Err(error) if error.is::<NoNativeMode>() => {
                bail!("{error}; if it has XDP at all, lower the MTU, or else set xdp = \"generic\"")
            }
            switched => switched,
        }
    }

    fn switch_in(
        &mut self,
        mode: Mode,
        program: &Program,
        change: &Change,
        pins: &Pins,
    ) -> Result<()> {
        let mut done = Vec::new();
        if let Err(error) = self.try_switch(mode, program, change, pins, &mut done) {
            for step in done.into_iter().rev() {
                if let Err(error) = self.undo(step, pins) {
                    warn!("cannot restore an interface: {error:#}");
                }
            }
            return Err(error);
        }
        let points = change.network.attach_points(change.balancer.config());
        self.remove(|attached| !points.contains(&attached.interface));
        Ok(())
    }

    fn try_switch(
        &mut self,
        mode: Mode,
        program: &Program,
        change: &Change,
        pins: &Pins,
        done: &mut Vec<Undo>,
    ) -> Result<()> {
        let (config, network) = (change.balancer.config(), change.network);
        let points = network.attach_points(config);
        let has_other_mode = |a: &Attached| points.contains(&a.interface) && a.mode != mode;
        if let Some(attached) = self.0.iter().find(|attached| has_other_mode(attached)) {
            ensure!(
                change.force,
                "changing `xdp` to {} detaches from {} for a moment, which loses packets; use \
                 --force to do it anyway",
                mode.name(),
                network.name(attached.interface)
            );
        }
        check_tags(config, network, mode)?;

        // The kernel allows no program on both a bond and its port.
        let master = |index: u32| network.links.get(&index).and_then(|link| link.master);
        let is_in_the_way = |attached: &Attached| {
            let (index, is_wanted) = (attached.interface, points.contains(&attached.interface));
            let is_kin =
                |point: &u32| master(index) == Some(*point) || master(*point) == Some(index);
            has_other_mode(attached) || !is_wanted && points.iter().any(is_kin)
        };
        let undo = |a: &Attached| Ok(Undo::Detached(a.interface, a.mode, a.program(pins)?));
        done.extend(
            self.0.iter().filter(|a| is_in_the_way(a)).map(undo).collect::<Result<Vec<_>>>()?,
        );
        self.remove(is_in_the_way);

        // Attaching is what may fail, so it comes before any traffic changes program.
        let (kept, new): (Vec<u32>, Vec<u32>) = points.iter().partition(|i| self.on(**i).is_some());
        for index in new {
            self.0.push(attach(program, index, mode, network, pins)?);
            done.push(Undo::Attached(index));
        }
        for index in kept {
            let attached = self.on(index).context("a link vanished")?;
            let before = attached.program(pins)?;
            let updated = attached.link.update(program);
            updated.with_context(|| format!("{} refused the new program", network.name(index)))?;
            done.push(Undo::Updated(index, before));
        }
        Ok(())
    }

    fn undo(&mut self, step: Undo, pins: &Pins) -> Result<()> {
        match step {
            Undo::Attached(index) => self.remove(|attached| attached.interface == index),
            Undo::Updated(index, program) => {
                self.on(index).context("no link")?.link.update(&program)?
            }
            Undo::Detached(index, mode, program) => {
                self.0.push(Attached::new(&program, index, mode, pins)?);
            }
        }
        Ok(())
    }

    fn remove(&mut self, unwanted: impl Fn(&Attached) -> bool) {
        for attached in self.0.extract_if(.., |attached| unwanted(attached)) {
            if let Err(error) = attached.link.detach().and_then(|()| fs::remove_file(&attached.pin))
            {
                warn!("cannot remove {}: {error}", attached.pin.display());
            }
        }
    }
}

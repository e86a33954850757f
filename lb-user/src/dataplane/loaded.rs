//! A set of maps and the program that reads them, and the two ways to change what is in force.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};
use lb_core::{
    image::{self, Retired, Writer},
    state::Balancer,
};
use tokio::task::JoinHandle;

use super::{Change, Kernel, Pins, links::Links, maps::MapSet, program::Program};

pub struct Loaded {
    pub maps: MapSet,
    pub program: Program,
    writer: Writer,
    /// Oldest first, each with the wait for the packets that may still read it.
    retired: VecDeque<(Retired, JoinHandle<()>)>,
}

impl Loaded {
    /// `false` if the image is too small.
    pub fn try_publish(&mut self, balancer: &Balancer, kernel: &Arc<Kernel>) -> bool {
        while let Some((retired, _)) = self.retired.pop_front_if(|(_, wait)| wait.is_finished()) {
            self.writer.release(retired);
        }
        let mut staged = self.writer.stage(self.maps.image.bytes_mut(), balancer);
        if staged.is_err() && !self.retired.is_empty() {
            kernel.wait_for_packets();
            self.retired.drain(..).for_each(|(retired, _)| self.writer.release(retired));
            staged = self.writer.stage(self.maps.image.bytes_mut(), balancer);
        }
        let Ok(staged) = staged else { return false };
        self.maps.set_root(staged.root);
        self.retired.push_back((staged.retired, kernel.wait_for_packets_aside()));
        true
    }

    /// Builds a new set of maps, sharing with `before` those that still fit, and points the
    /// links at it.
    pub fn switch_to(
        change: &Change,
        mut before: Option<&mut MapSet>,
        links: &mut Links,
        pins: &Pins,
        kernel: &Kernel,
    ) -> Result<Self> {
        let dir = pins.new_map_set(before.as_deref().map(|maps| &maps.dir))?;
        let built = MapSet::build(dir.clone(), change.balancer, before.as_deref(), kernel.hz());
        let switched = built.and_then(|(maps, writer)| {
            let program = Program::load(&maps, change.balancer.config().has_nat())?;
            if let Some(before) = &mut before {
                hand_over(before, &maps, kernel, change)?;
            }
            links.switch(&program, change, pins)?;
            Ok(Self { maps, program, writer, retired: VecDeque::new() })
        });
        match (&switched, before) {
            (Ok(loaded), Some(before)) => {
                // The switch is made, so what follows cannot fail it. The next start tidies up.
                kernel.wait_for_packets();
                let _ = catch_up(before, &loaded.maps, kernel);
                let _ = before.dir.remove();
            }
            (Ok(_), None) => {}
            (Err(_), before) => {
                before.into_iter().for_each(|before| before.set_frozen(false));
                let _ = dir.remove();
            }
        }
        switched
    }
}

/// Copies counts and flows into maps that replace those in force.
fn hand_over(from: &mut MapSet, to: &MapSet, kernel: &Kernel, change: &Change) -> Result<()> {
    to.shared.counters.carry_over(&from.shared.counters);
    let [same_tracked, same_nat] = from.shared.shares_tables_with(&to.shared);
    if same_tracked && same_nat {
        return Ok(());
    }
    // While frozen the tables count as full, which prolongs moves and breaks no connection.
    from.set_frozen(true);
    kernel.wait_for_packets();
    let (header, now, lanes) =
        (image::header(to.image.bytes())?, kernel.now()?, change.balancer.lane_ids());
    let (old, new, wanted) =
        (from.shared.tables(now), to.shared.tables(now), |lane| lanes.contains(&lane));
    let mut lost = 0;
    if !same_tracked {
        lost += old.tracked.copy_to(new.tracked, header, now.moment, wanted);
    }
    if !same_nat {
        lost += old.nat.copy_to(&new.nat, header, wanted);
    }
    ensure!(
        lost == 0 || change.force,
        "{lost} tracked flows would not fit in the smaller `max_flows`; use --force to break them"
    );
    Ok(())
}

/// Passes on what packets wrote to replaced maps between the copying and the switch. May be
/// repeated.
pub fn catch_up(from: &MapSet, to: &MapSet, kernel: &Kernel) -> Result<()> {
    to.shared.counters.carry_over(&from.shared.counters);
    if let [_, false] = from.shared.shares_tables_with(&to.shared) {
        let (header, now) = (image::header(to.image.bytes())?, kernel.now()?);
        from.shared.tables(now).nat.catch_up(&to.shared.tables(now).nat, header);
    }
    Ok(())
}

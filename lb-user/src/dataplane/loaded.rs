//! A set of maps and the program that reads them, and the two ways to change what is in force.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, ensure};
use lb_common::image::Table;
use lb_core::{
    image::{self, Retired, Writer},
    state::Balancer,
};
use tokio::task::JoinHandle;

use super::{
    Change, Kernel, Pins, freeze::while_frozen, links::Links, maps::MapSet, program::Program,
};

/// How much of the image is replaced before the pages that were written are unmapped.
const MOST_REPLACED: u64 = 32 << 20;

pub struct Loaded {
    pub maps: MapSet,
    pub program: Program,
    writer: Writer,
    /// Oldest first, each with the wait for the packets that may still read it.
    retired: VecDeque<(Retired, JoinHandle<()>)>,
    replaced_bytes: u64,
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
        self.maps.put_in_force(&self.writer, staged.root);
        self.replaced_bytes += staged.retired.size();
        if self.replaced_bytes > MOST_REPLACED {
            self.maps.image.let_go_of_pages();
            self.replaced_bytes = 0;
        }
        self.retired.push_back((staged.retired, kernel.wait_for_packets_aside()));
        true
    }

    pub fn rebuild_ladders(&self) {
        self.writer.rebuild_ladders(self.maps.image.bytes(), &self.maps, true);
    }

    /// Builds a new set of maps, sharing with `before` those that still fit, and points the
    /// links at it.
    pub fn switch_to(
        change: &Change,
        before: Option<&MapSet>,
        links: &mut Links,
        pins: &Pins,
        kernel: &Kernel,
    ) -> Result<Self> {
        let dir = pins.new_map_set(before.map(|maps| &maps.dir))?;
        let built = MapSet::build(dir.clone(), change.balancer, before, kernel.hz());
        let switched = built.and_then(|(maps, writer)| {
            let program = Program::load(&maps, change.balancer.config().features())?;
            let mut switch = || links.switch(&program, change, pins);
            match before {
                Some(before) => hand_over(before, &maps, kernel, change, switch)?,
                None => switch()?,
            }
            Ok(Self { maps, program, writer, retired: VecDeque::new(), replaced_bytes: 0 })
        });
        match (&switched, before) {
            (Ok(loaded), Some(before)) => {
                // The switch is made, so what follows cannot fail it. The next start tidies up.
                kernel.wait_for_packets();
                let _ = catch_up(before, &loaded.maps, kernel);
                let _ = before.dir.remove();
            }
            (Ok(_), None) => {}
            (Err(_), _) => drop(dir.remove()),
        }
        switched
    }
}

/// Copies counts and flows into maps that replace those in force, and then makes the switch.
fn hand_over(
    from: &MapSet,
    to: &MapSet,
    kernel: &Kernel,
    change: &Change,
    switch: impl FnOnce() -> Result<()>,
) -> Result<()> {
    to.shared.counters.carry_over(&from.shared.counters);
    let replaced = to.shared.tables_replaced_since(&from.shared);
    if replaced.is_empty() {
        return switch();
    }
    let copy = || {
        let (header, now, lanes) =
            (image::header(to.image.bytes())?, kernel.now()?, change.balancer.lane_ids());
        let (old, new, wanted) =
            (from.shared.tables(now), to.shared.tables(now), |lane| lanes.contains(&lane));
        let copy = |table: &Table| match table {
            Table::Tracked => old.tracked.copy_to(new.tracked, header, now.moment, wanted),
            Table::Nat => old.nat.copy_to(&new.nat, header, wanted),
        };
        let lost: usize = replaced.iter().map(copy).sum();
        ensure!(
            lost == 0 || change.force,
            "{lost} tracked flows would not fit in the smaller `max_flows`; use --force to break them"
        );
        Ok(())
    };
    while_frozen(&from.image, &replaced, kernel, copy, switch)
}

/// Passes on what packets wrote to replaced maps between the copying and the switch. May be
/// repeated.
pub fn catch_up(from: &MapSet, to: &MapSet, kernel: &Kernel) -> Result<()> {
    to.shared.counters.carry_over(&from.shared.counters);
    if to.shared.tables_replaced_since(&from.shared).contains(&Table::Nat) {
        let (header, now) = (image::header(to.image.bytes())?, kernel.now()?);
        from.shared.tables(now).nat.catch_up(&to.shared.tables(now).nat, header);
    }
    Ok(())
}

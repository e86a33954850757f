//! Adopting what an earlier controller left forwarding.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lb_core::{
    image,
    state::{Legacy, columns::Columns},
};

use super::{
    Change, DataPlane, Kernel, Pins, SharedMaps, Tenure, columns_of,
    links::Links,
    loaded::{Loaded, catch_up},
    maps::MapSet,
    pins::MapSetDir,
    slow_path::SlowPath,
};
use crate::host::PathReports;

/// Empty on a cold start.
pub struct Inheritance {
    pins: Pins,
    links: Links,
    maps: Option<MapSet>,
    columns: Columns,
}

impl Inheritance {
    /// Changes nothing that packets see.
    pub fn find(pins: Pins, kernel: &Kernel) -> Result<(Self, Option<Legacy>)> {
        let found = Self::read(&pins, kernel).with_context(|| {
            format!(
                "cannot adopt the pins in {}, so whatever forwards with them goes on; \
                 `turnout detach` removes them",
                pins.dir().display()
            )
        });
        let (links, maps, legacy) = found?;
        let columns = Columns::used_by(legacy.iter().flat_map(|legacy| &legacy.services));
        Ok((Self { pins, links, maps, columns }, legacy))
    }

    fn read(pins: &Pins, kernel: &Kernel) -> Result<(Links, Option<MapSet>, Option<Legacy>)> {
        let listing = pins.list()?;
        let links = Links::adopt(&listing.links)?;
        let programs = links.programs()?;
        let is_in_use = |dir: &MapSetDir| programs.iter().any(|id| dir.program(*id).exists());

        let mut sets = listing.map_sets.iter().rev();
        let in_force = sets.find(|dir| is_in_use(dir));
        ensure!(
            programs.is_empty() || in_force.is_some(),
            "the attached program does not use them"
        );
        let mut maps = in_force.map(MapSet::open).transpose()?;
        let legacy = maps.as_ref().map(|maps| image::adopt(maps.image.bytes())).transpose()?;
        maps.iter_mut().for_each(|maps| maps.image.let_go_of_pages());

        // A set beside the one in force means that a controller was killed while switching.
        if let (Some(maps), Some(before)) = (&maps, sets.next())
            && let Ok(before) = MapSet::open(before)
        {
            catch_up(&before, maps, kernel)?;
            if is_in_use(&before.dir) {
                maps.shared.restart_all_clocks(kernel.now()?.moment);
            }
        }
        for dir in listing.map_sets.iter().filter(|dir| !is_in_use(dir)) {
            dir.remove()?;
        }
        Ok((links, maps, legacy))
    }

    pub fn shared(&self) -> Option<&SharedMaps> {
        self.maps.as_ref().map(|maps| &*maps.shared)
    }

    /// Puts `balancer` in force, with this binary's program.
    pub fn take_over(
        mut self,
        kernel: Arc<Kernel>,
        change: Change,
        reports: PathReports,
    ) -> Result<DataPlane> {
        let columns = columns_of(change.balancer);
        if let Some(maps) = &self.maps {
            maps.shared.counters.clear(columns.new_since(&self.columns));
        }
        let loaded =
            Loaded::switch_to(&change, self.maps.as_ref(), &mut self.links, &self.pins, &kernel)?;
        // A switch that was cut short may have left some interfaces on an older set until now.
        for dir in self.pins.list()?.map_sets.iter().filter(|dir| **dir != loaded.maps.dir) {
            dir.remove()?;
        }
        let slow_path = SlowPath::start(&loaded, kernel.clone(), reports)?;
        let tenure = Tenure::new(loaded.maps.shared.tenure.clone(), kernel.clone());
        Ok(DataPlane {
            kernel,
            pins: self.pins,
            links: self.links,
            loaded,
            slow_path,
            tenure,
            capture: None,
        })
    }
}

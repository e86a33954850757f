//! Drains on disk, so that they outlast a reboot.

use std::path::PathBuf;

use anyhow::{Context, Result};
use lb_core::{config::Drains, state::Balancer};
use serde::{Deserialize, Serialize};

use crate::instance::{Instance, state_file};

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    drains: T,
}

pub struct DrainFile {
    path: PathBuf,
    on_disk: Drains,
    /// A member tries again at each word from its cluster, and complains only once.
    is_behind: bool,
}

impl DrainFile {
    pub fn read(instance: &Instance) -> Result<Self> {
        let path = instance.state_dir().join("drains.json");
        let stored = state_file::read_json(&path).with_context(|| {
            format!(
                "cannot read the drains in {}; any forwarding goes on, and deleting the file \
                 lets the controller start",
                path.display()
            )
        })?;
        let on_disk = stored.map(|Stored { drains }| drains).unwrap_or_default();
        Ok(Self { path, on_disk, is_behind: false })
    }

    pub fn drains(&self) -> &Drains {
        &self.on_disk
    }

    /// Replaces the file in one step, if `balancer` has other drains.
    pub fn write(&mut self, balancer: &Balancer) -> Result<()> {
        let drains = balancer.drains();
        if drains == self.on_disk {
            return Ok(());
        }
        state_file::write_json(&self.path, &Stored { drains: &drains })
            .with_context(|| format!("cannot save the drains in {}", self.path.display()))?;
        self.on_disk = drains;
        Ok(())
    }

    /// The same, for a state that is in force already.
    pub fn keep_up(&mut self, balancer: &Balancer) {
        let written = self.write(balancer);
        let was_behind = std::mem::replace(&mut self.is_behind, written.is_err());
        if let (Err(error), false) = (written, was_behind) {
            tracing::error!("{error:#}");
        }
    }
}

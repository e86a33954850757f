//! What the next controller, or `detach`, must know of this one's standing.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use lb_core::standing::Reason;
use serde::{Deserialize, Serialize};

use crate::instance::{Instance, state_file};

/// Like the routes, it lasts until a reboot.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Those that may have routes.
    pub tables: BTreeSet<u32>,
    pub linger: Duration,
    pub withheld: BTreeSet<Reason>,
}

pub struct RecordFile {
    path: PathBuf,
    on_disk: Record,
}

impl RecordFile {
    /// A damaged one may not keep a controller from starting, or `detach` from finishing.
    pub fn read(instance: &Instance) -> Result<Self> {
        let path = instance.run_dir().join("standing.json");
        let on_disk = match state_file::read_json(&path) {
            Ok(record) => record.unwrap_or_default(),
            Err(error) => {
                tracing::warn!(
                    "routes may be left over: cannot read {}: {error:#}",
                    path.display()
                );
                state_file::remove(&path)?;
                Record::default()
            }
        };
        Ok(Self { path, on_disk })
    }

    pub fn get(&self) -> &Record {
        &self.on_disk
    }

    pub fn write(&mut self, record: Record) -> Result<()> {
        let written = if record == self.on_disk {
            Ok(())
        } else if record == Record::default() {
            state_file::remove(&self.path)
        } else {
            state_file::write_json(&self.path, &record)
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))?;
        self.on_disk = record;
        Ok(())
    }
}

/// Exists while the balancer is drained, and outlasts a reboot.
pub struct DrainMark(PathBuf);

impl DrainMark {
    pub fn of(instance: &Instance) -> Self {
        Self(instance.state_dir().join("self-drained"))
    }

    pub fn is_set(&self) -> Result<bool> {
        self.0.try_exists().with_context(|| format!("cannot look for {}", self.0.display()))
    }

    pub fn set(&self, drained: bool) -> Result<()> {
        let written = match drained {
            true => state_file::write(&self.0, b""),
            false => state_file::remove(&self.0),
        };
        written.with_context(|| format!("cannot change {}", self.0.display()))
    }
}

//! What the next controller, or `detach`, must know of this one's standing.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use lb_core::standing::Reason;
use serde::{Deserialize, Serialize};

use crate::instance::{Instance, state_file};

const VERSION: u32 = 1;

/// Like the routes, it lasts until a reboot.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Those that may have routes.
    pub tables: BTreeSet<u32>,
    pub linger: Duration,
    pub withheld: BTreeSet<Reason>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(flatten)]
    record: Record,
}

pub struct RecordFile {
    path: PathBuf,
    on_disk: Record,
}

impl RecordFile {
    /// A damaged one may not keep a controller from starting, or `detach` from finishing.
    pub fn read(instance: &Instance) -> Result<Self> {
        let path = instance.run_dir().join("standing.json");
        let bytes = state_file::read(&path);
        let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
        let on_disk = match bytes.as_deref().map(serde_json::from_slice) {
            Some(Ok(Stored { record, .. })) => record,
            Some(Err(error)) => {
                tracing::warn!(
                    "{} is damaged, so routes may be left over: {error}",
                    path.display()
                );
                state_file::remove(&path)?;
                Record::default()
            }
            None => Record::default(),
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
            let stored = Stored { version: VERSION, record: record.clone() };
            state_file::write(&self.path, &serde_json::to_vec(&stored)?)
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
        Self(instance.under("/var/lib").join("self-drained"))
    }

    pub fn is_set(&self) -> Result<bool> {
        self.0.try_exists().with_context(|| format!("cannot look for {}", self.0.display()))
    }

    pub fn set(&self, drained: bool) -> Result<()> {
        let written = match drained {
            true => state_file::write(&self.0, format!("{{\"version\":{VERSION}}}\n").as_bytes()),
            false => state_file::remove(&self.0),
        };
        written.with_context(|| format!("cannot change {}", self.0.display()))
    }
}

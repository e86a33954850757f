//! The settings that an instance has changed on its devices. A record in its run folder says what
//! they were, and like them it lasts until a reboot.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use lb_core::network::{Kind, Need, Network, Place, Setting};
use serde::{Deserialize, Serialize};
use tracing::{debug, info, warn};

use super::setting::{self, Value};
use crate::instance::{Instance, state_file};

const RECORD: &str = "link-settings.json";

/// A device's index, and one of its settings. A device that is made again has another index.
pub type Key = (u32, Setting);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Change {
    before: Value,
    after: Value,
}

#[derive(Serialize, Deserialize)]
struct Record {
    namespace: u64,
    changes: Vec<(Key, Change)>,
}

pub struct Settings {
    path: PathBuf,
    changes: BTreeMap<Key, Change>,
}

impl Settings {
    pub fn read(instance: &Instance) -> Result<Self> {
        let path = instance.run_dir().join(RECORD);
        let mut changes = BTreeMap::new();
        // Neither fault may keep a controller from starting, or `detach` from finishing.
        match state_file::read_json::<Record>(&path).transpose() {
            Some(Ok(record)) if record.namespace == namespace()? => changes.extend(record.changes),
            Some(Ok(_)) => warn!("cannot restore settings of devices in another network namespace"),
            Some(Err(error)) => {
                warn!("cannot restore the settings in {}: {error:#}", path.display())
            }
            None => {}
        }
        Ok(Self { path, changes })
    }

    pub fn changed(&self) -> BTreeSet<Key> {
        self.changes.keys().copied().collect()
    }

    /// Meets the needs of this namespace's devices, and returns those that it could not.
    pub fn meet(&mut self, needs: &[Need], network: &Network) -> Result<BTreeSet<Key>> {
        let (mut unmet, mut planned) = (BTreeSet::new(), Vec::new());
        for key @ (device, setting) in keys(needs) {
            match setting::read(device, setting, matches!(network.kind(device), Kind::Veth { .. }))
            {
                Ok(reading) if reading.is_right() => {}
                Ok(reading) if reading.is_fixed => drop(unmet.insert(key)),
                Ok(now) => planned.push((key, Change { before: now.now, after: now.wanted })),
                Err(error) => {
                    debug!("cannot read {setting:?} of {}: {error}", network.name(device))
                }
            }
        }
        if planned.is_empty() {
            return Ok(unmet);
        }
        // Recorded first and forgotten last, so that no crash leaves a change without an owner.
        self.changes.extend(planned.iter().copied());
        self.save()?;
        // Some drivers change two offloads only together, so all are asked for before any counts.
        let write = |&((device, setting), change): &(Key, Change)| {
            setting::write(device, setting, change.after)
        };
        let written: Vec<_> = planned.iter().map(write).collect();
        for ((key @ (device, setting), change), written) in planned.into_iter().zip(written) {
            let command = setting::command(network.name(device), setting, change.after);
            match written.and_then(|()| confirm(key, change.after)) {
                Ok(()) if matches!(setting, Setting::Solicited(_)) => debug!("did `{command}`"),
                Ok(()) => info!("did `{command}`, which `turnout detach` undoes"),
                Err(error) => {
                    debug!("cannot do `{command}`: {error:#}");
                    // Or the kernel would grant the wish whenever it became possible.
                    let _ = setting::write(device, setting, change.before);
                    self.changes.remove(&key);
                    unmet.insert(key);
                }
            }
        }
        self.save().map(|()| unmet)
    }

    /// Restores all but these, unless someone has changed them since.
    pub fn keep_only(&mut self, kept: &BTreeSet<Key>) -> Result<()> {
        let undone: Vec<_> = self.changes.extract_if(.., |key, _| !kept.contains(key)).collect();
        for &(key @ (device, setting), Change { before, after }) in &undone {
            if confirm(key, after).is_ok()
                && let Err(error) = setting::write(device, setting, before)
            {
                let name = nix::net::if_::if_indextoname(device).unwrap_or_default();
                let command = setting::command(&name.to_string_lossy(), setting, before);
                warn!("cannot restore a setting: {error:#}; run `{command}`");
            }
        }
        if undone.is_empty() { Ok(()) } else { self.save() }
    }

    pub fn release(mut self) -> Result<()> {
        self.keep_only(&BTreeSet::new())?;
        self.save()
    }

    fn save(&self) -> Result<()> {
        let changes = self.changes.iter().map(|(key, change)| (*key, *change)).collect();
        let record = Record { namespace: namespace()?, changes };
        let saved = match self.changes.is_empty() {
            true => state_file::remove(&self.path),
            false => state_file::write_json(&self.path, &record),
        };
        saved.with_context(|| format!("cannot update {}", self.path.display()))
    }
}

/// Those that are in this namespace.
pub fn keys(needs: &[Need]) -> BTreeSet<Key> {
    let key = |need: &Need| match need.place {
        Place::Device(device) => Some((device, need.setting)),
        Place::Peer { .. } => None,
    };
    needs.iter().filter_map(key).collect()
}

fn confirm((device, setting): Key, value: Value) -> Result<()> {
    ensure!(setting::read(device, setting, false)?.now == value, "the driver ignored it");
    Ok(())
}

fn namespace() -> Result<u64> {
    crate::host::namespace::inode().context("cannot tell the network namespace")
}

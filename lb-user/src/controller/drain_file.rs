//! Drains on disk, so that they outlast a reboot.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use lb_core::state::{Balancer, Drains};
use serde::{Deserialize, Serialize};

use crate::instance::{self, Instance, state_file};

const BASE: &str = "/var/lib";
const NAME: &str = "drains.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    drains: T,
}

pub struct DrainFile {
    path: PathBuf,
    on_disk: Drains,
}

impl DrainFile {
    pub fn read(instance: &Instance) -> Result<Self> {
        let path = instance.under(BASE).join(NAME);
        let bytes = state_file::read(&path).map_err(Into::into);
        let on_disk =
            bytes.and_then(|bytes| bytes.map_or(Ok(Drains::new()), |bytes| parse(&bytes)));
        let on_disk = on_disk.with_context(|| {
            format!(
                "cannot read the drains in {}; any forwarding goes on, and deleting the file \
                 lets the controller start",
                path.display()
            )
        })?;
        Ok(Self { path, on_disk })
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
        let bytes = serde_json::to_vec_pretty(&Stored { version: VERSION, drains: &drains })?;
        state_file::write(&self.path, &bytes)
            .with_context(|| format!("cannot save the drains in {}", self.path.display()))?;
        self.on_disk = drains;
        Ok(())
    }

    /// The same, for a state that is in force already.
    pub fn keep_up(&mut self, balancer: &Balancer) {
        if let Err(error) = self.write(balancer) {
            tracing::error!("{error:#}");
        }
    }

    pub fn remove(instance: &Instance) -> Result<()> {
        instance::remove_all(&instance.under(BASE))
    }
}

fn parse(bytes: &[u8]) -> Result<Drains> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(bytes).context("it is damaged")?;
    ensure!(version == VERSION, "another release wrote it (version {version}, not {VERSION})");
    Ok(serde_json::from_slice::<Stored<Drains>>(bytes).context("it is damaged")?.drains)
}

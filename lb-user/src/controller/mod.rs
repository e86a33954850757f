//! The controller. One task, the [`engine`], owns the state:
//!
//! ```text
//! file, health, netlink, commands --> state --pure--> next state --diff--> maps
//!                                       ^                                   |
//!                                       +------- clocks and sweeps ---------+
//! ```

mod announcer;
mod drain_file;
mod engine;
mod events;
mod handle;
mod herald;
mod monitor;
mod notifier;
mod reports;
mod severed;
mod shortages;
mod sweeper;
mod wiring;

use anyhow::Result;
pub use engine::start;
pub use handle::{Freshness, Handle, Snapshot};

use crate::{
    dataplane::Pins,
    host::{Settings, reserved_ports::ReservedPorts},
    instance::{self, Instance},
    probes::Paths,
};

/// Ends forwarding, and removes what an instance keeps on the host. It must be locked.
pub fn remove_all(instance: &Instance) -> Result<()> {
    herald::Herald::release(instance)?;
    Pins::of(instance).remove()?;
    Paths::release(instance)?;
    Settings::read(instance)?.release()?;
    ReservedPorts::of(instance).release()?;
    instance::remove_all(&instance.state_dir())
}

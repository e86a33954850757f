//! Connections outlive changes, floods and the controller.

mod damaged_state;
mod drains;
mod full_disk;
mod garbage;
mod reports;
mod resizing;
mod restarts;
pub mod rig;
mod rules;
pub mod shortages;
mod slow_start_up;
mod soak;
mod storm;

//! Connections outlive changes, floods and the controller.

mod damaged_state;
mod drains;
mod reports;
mod resizing;
mod restarts;
pub mod rig;
mod rules;
mod soak;
mod storm;
mod strain;

//! Devices' offloads, queues and counters: reading them, judging them and setting them.

mod ethtool;
pub(super) mod examine;
pub(super) mod inspect;
mod peer;
mod setting;
pub mod settings;

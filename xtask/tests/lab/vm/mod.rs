//! Tests that need what a developer's kernel may lack. Only `cargo xtask vm` runs them.

mod bond;
mod check_paths;
mod ipvs;
mod long;
mod receivers;
mod summed;
mod trunk;
mod virtio;
mod vlan;

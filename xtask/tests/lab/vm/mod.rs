//! Tests that need what a developer's kernel may lack. Only `cargo xtask vm` runs them.

mod bond;
mod check_paths;
mod receivers;
mod summed;
mod trunk;
mod virtio;
mod vlan;

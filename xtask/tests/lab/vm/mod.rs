//! Tests that need what a developer's kernel may lack. Only `cargo xtask vm` runs them.

mod receivers;
mod summed;
mod virtio;

//! The tests that need root, against the release binary. `cargo xtask test` runs them.

mod backend_setup;
mod backend_tunnels;
mod isolation;
mod support;

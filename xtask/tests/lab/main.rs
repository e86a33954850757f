//! The tests that need root, against the release binary. `cargo xtask test` runs them.

mod isolation;

//! Tests that need devices which a developer's kernel may lack. Only `cargo xtask vm` runs them.

mod receivers;

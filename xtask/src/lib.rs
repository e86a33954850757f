//! What Turnout's chores and root tests share: set-up, building and the namespace lab.

pub mod cargo;
#[path = "../../lb-ebpf/compile.rs"]
pub mod compile;
pub mod host;
pub mod lab;
pub mod package;
pub mod root;
pub mod setup;

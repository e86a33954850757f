//! The tests that need root, against the real binary. `cargo xtask test` runs them.

mod support;

mod backend;
mod check_paths;
mod checks;
mod cluster;
mod connections;
mod doctor;
mod failover;
mod forwarding;
mod health;
mod import;
mod install;
mod isolation;
mod lifecycle;
mod links;
mod monitoring;
mod nat;
mod packets;
mod reload;
mod reserved_ports;
mod scale;
mod schedulers;
mod site;
mod start_up;
mod sync;
mod verifier;
mod vm;
mod wire;

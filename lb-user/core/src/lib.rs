//! Turnout's decisions. Nothing here does I/O or reads a clock: files, verdicts and the time
//! come in as arguments.

pub mod config;
pub mod health;

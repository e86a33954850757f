//! Turnout's decisions. Nothing here does I/O or reads a clock: files, verdicts and the time
//! come in as arguments.

pub mod capture;
pub mod checks;
pub mod cluster;
pub mod config;
mod directory;
pub mod discovery;
pub mod doctor;
pub mod events;
pub mod explain;
pub mod flows;
pub mod image;
pub mod import;
pub mod monitoring;
pub mod network;
mod parallel;
pub mod plan;
pub mod simulate;
pub mod slow;
pub mod standing;
pub mod state;
pub mod status;
pub mod sync;
pub mod table;
pub mod text;
pub mod time;

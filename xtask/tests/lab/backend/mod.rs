//! `turnout backend`.

mod mss;
mod setup;
mod tunnels;
pub mod uploads;

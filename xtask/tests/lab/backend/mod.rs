//! `turnout backend`.

mod mss;
mod setup;
mod tunnels;
mod uploads;

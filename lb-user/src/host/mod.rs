//! The host that Turnout runs on: what it must offer, and its links, routes and neighbours.

mod netlink;
pub mod requirements;
pub mod reserved_ports;
mod watcher;

pub use watcher::Watcher;

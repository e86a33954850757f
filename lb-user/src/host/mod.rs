//! The host that Turnout runs on: what it must offer, and its links, routes and neighbours.

mod netlink;
pub mod requirements;
mod watcher;

pub use watcher::Watcher;

//! The host that Turnout runs on: what it must offer, and its links, routes and neighbours.

mod netlink;
mod raw;
pub mod requirements;
pub mod reserved_ports;
mod watcher;

pub use raw::{FrameSender, RawSender};
pub use watcher::{PathReports, Wanted, Watcher};

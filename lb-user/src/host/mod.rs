//! The host that Turnout runs on: what it must offer, and its links, routes and neighbours.

pub mod devices;
pub mod memory;
pub mod namespace;
pub mod netlink;
mod raw;
pub mod requirements;
pub mod reserved_ports;
mod watcher;

pub use devices::{
    examine::examine,
    inspect::{inspect, warnings},
    settings::Settings,
};
pub use raw::{FrameSender, RawSender};
pub use watcher::{PathReports, Wanted, Watcher};

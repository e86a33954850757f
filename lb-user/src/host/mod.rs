//! The host that Turnout runs on: what it must offer, and its links, routes and neighbours.

pub mod announced;
mod announcer;
mod ethtool;
mod examine;
mod inspect;
pub mod memory;
mod netlink;
mod nexthops;
mod peer;
mod raw;
pub mod request;
pub mod requirements;
pub mod reserved_ports;
mod setting;
pub mod settings;
pub mod tc;
mod watcher;

pub use announcer::{Announcer, Claims};
pub use examine::examine;
pub use inspect::{inspect, warnings};
pub use raw::{FrameSender, RawSender};
pub use settings::Settings;
pub use watcher::{PathReports, Wanted, Watcher};

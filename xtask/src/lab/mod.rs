//! Small networks of namespaces, for the demo, the root tests and the benchmark.
//!
//! Namespaces have no names: file descriptors hold them, and every process in them dies with
//! this one. However it ends, the host is as it was, and any number of labs can run at once.

mod address;
mod bgp;
mod browser;
mod cable;
mod etcd;
mod frames;
mod http;
mod members;
mod namespaces;
mod node;
mod packet;
mod process;
mod site;
mod tap;
mod topology;
mod turnout;
mod udp;
mod wait;
mod xdp;

use std::env;

pub use nix::sys::signal::Signal;

pub use self::{
    address::{Addresses, Family, SECOND_SERVICE, SERVICE, Subnet},
    bgp::BgpRouter,
    browser::Browser,
    cable::Cable,
    etcd::{Etcd, Security},
    frames::{BALANCER_SIDE_MAC, CLIENT_SIDE_MAC, Kind, addressed, echo, frame},
    http::{Held, Spread, WEB_ROOT},
    members::Members,
    node::Node,
    packet::{Control, Packet, Transport},
    process::{Output, Process},
    site::Site,
    tap::Tap,
    topology::{INTERFACE, Lab, LabBuilder, MinimalLab, SECOND_INTERFACE},
    turnout::Turnout,
    udp::UdpServer,
    wait::{wait_until, wait_until_within},
    xdp::{AttachedProgram, Outcome},
};

/// Names the `turnout` binary that nodes run. By default, the release build beside this program.
pub const BINARY_VARIABLE: &str = "TURNOUT_BIN";

/// When set, the lab prints each command and log. The test harness shows that only on failure.
pub const TRACE_VARIABLE: &str = "LAB_TRACE";

/// Set it to a number to repeat a storm's changes, or to try others.
pub const SEED_VARIABLE: &str = "STORM_SEED";

/// How many seconds the soak lasts.
pub const SOAK_VARIABLE: &str = "SOAK_SECONDS";

fn is_tracing() -> bool {
    env::var_os(TRACE_VARIABLE).is_some()
}

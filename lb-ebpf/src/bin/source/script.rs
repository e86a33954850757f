//! What the benchmark tells its packet source, and what it hears back.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Script {
    /// The start of the frame. Each flow adds to its client's address and port, and to its
    /// service's address.
    pub template: [u64; 9],
    pub length: u64,
    pub is_ipv6: u64,
    pub services: u64,
    /// How many flows to draw from. With 0, they are taken in order.
    pub flows: u64,
    /// Packets so far, and where to stop.
    pub position: u64,
    pub end: u64,
    /// Timed here, because the system call also waits for other CPUs.
    pub started_ns: u64,
    pub ended_ns: u64,
    /// Packets that came back with another first word, and so were addressed to a backend.
    pub rewritten: u64,
}

//! What the benchmark tells its packet source, and what it hears back.

use bytemuck::{Pod, Zeroable};
use lb_common::hash::{mix, scale};

/// How many entries the list has room for.
pub const LONGEST_LIST: usize = 1 << 20;
/// The low byte of an IPv4 segment's window, which says how many answers are still to follow it.
pub const ANSWERS_LEFT: usize = 49;

/// An IPv4 source address and both ports, as on the wire.
pub type ListEntry = [u32; 2];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Script {
    /// The start of the frame. Each flow adds to its client's address and port, and to its
    /// service's address.
    pub template: [u64; 9],
    pub length: u64,
    pub is_ipv6: u64,
    /// With 0, the template goes as it is.
    pub services: u64,
    /// The bits of a flow's client that it adds to the first word of an IPv4 UDP payload.
    pub payload_bits: u64,
    /// How many flows to draw from. With 0, they are taken in order.
    pub flows: u64,
    pub first_flow: u64,
    /// If not 0, packets are those of so many entries of the list, round and round.
    pub listed: u64,
    /// Packets so far, and where to stop.
    pub position: u64,
    pub end: u64,
    /// Timed here, because the system call also waits for other CPUs.
    pub started_ns: u64,
    pub ended_ns: u64,
    /// Packets that came back with another first word, and so were addressed to a backend.
    pub rewritten: u64,
    /// Packets that have reached the peer.
    pub delivered: u64,
}

/// What a flow adds to the template.
pub struct Offsets {
    pub client: u32,
    pub port: u16,
    pub service: u32,
}

impl Offsets {
    /// Flows count from 1.
    #[inline(always)]
    pub fn of(flow: u64, services: u32) -> Self {
        let bits = mix(mix(mix(flow)));
        Self {
            client: (bits >> 10) as u32 & 0x3f_ffff,
            port: bits as u16 >> 1 ^ (bits >> 32) as u16 >> 1,
            service: scale(bits, services),
        }
    }
}

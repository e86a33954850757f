//! The slow path: frames that the XDP program hands to the controller, and gets back.
//!
//! The controller rewrites nothing. It waits or splits, runs the result through the same program
//! with `BPF_PROG_TEST_RUN`, and sends what comes out.

use bytemuck::{Pod, Zeroable};

use crate::{fragments::Datagram, tracking::Tick};

/// The longest frame that the slow path takes, and the size of the ring that carries them.
pub const LONGEST_FRAME: usize = 16 << 10;
pub const RING_BYTES: u32 = 2 << 20;

/// Why a frame is handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Errand(pub u32);

impl Errand {
    /// A finished packet with no next hop. The kernel is to route it.
    pub const ROUTE: Self = Self(0);
    /// To be split into fragments that carry at most [`Deferral::size`] bytes.
    pub const SPLIT: Self = Self(1);
    /// A fragment that came before its first.
    pub const WAIT: Self = Self(2);
    /// An ICMP error which says that a tunnel's path has an MTU of [`Deferral::size`].
    pub const LEARN_MTU: Self = Self(3);
    pub const COUNT: usize = 4;
}

/// Precedes a frame in the ring. The frame has no VLAN tag.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Deferral {
    pub errand: Errand,
    pub size: u32,
    pub datagram: Datagram,
    pub since: Tick,
    /// What to run the frame again with.
    pub replay: Replay,
}

/// Precedes a frame that the controller runs again, as XDP metadata, which none from a driver has.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Replay {
    /// The device that the frame came in by. The program replaces it if it leaves by another.
    pub device: u32,
    /// The VLAN tag that it came with, in wire order, or 0.
    pub tag: u32,
    /// 1, or 0 if what came in has been counted already.
    pub packets: u16,
    /// Nonzero if the controller has given up on it.
    pub is_final: u16,
    /// The [`Number`](crate::image::Number) of the backend that it has chosen for itself, or 0.
    pub wish: u32,
}

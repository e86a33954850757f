//! The maps through which a check takes the clients' path.
//!
//! A check's socket connects to the backend's own address, which the kernel can route to and
//! accepts replies from. In tc, its packets get the service's address and its replies lose it.

use bytemuck::{Pod, Zeroable};

use crate::{
    flow::{Address, Family},
    image::Backend,
};

/// Only a bound: memory is taken as they are added.
pub const MAX_WAYS: usize = 1 << 18;
pub const TICKETS: usize = 3 << 16;
/// The length of a check's echo request, in words.
pub const ECHO_WORDS: usize = 6;

/// One probe's way to its backend.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Way {
    pub record: Backend,
    /// As the socket has them. Its packets fill in the host's address.
    pub own: Ends,
    /// As the backend sees them.
    pub service: Ends,
    /// The one that the socket sends and receives on.
    pub interface: u32,
    /// Whether nothing has come back since a try's first packet.
    pub is_unanswered: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ends {
    pub host: Address,
    pub backend: Address,
    pub is_ipv6: u32,
}

impl Ends {
    #[inline(always)]
    pub fn family(&self) -> Family {
        if self.is_ipv6 == 0 { Family::V4 } else { Family::V6 }
    }
}

/// What a check's packets are. Each has a number that its replies repeat: the local port, or an
/// echo's sequence number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    Tcp,
    Udp,
    Echo,
}

impl Carrier {
    /// Where the [`Ticket`] for that number lies.
    #[inline(always)]
    pub fn place(self, number: u16) -> u32 {
        (self as u32) << 16 | u32::from(number)
    }
}

/// Sends one socket's packets along a way. It outlasts the socket, so that late replies are still
/// reset, until the number is used again.
#[derive(Clone, Copy)]
pub struct Ticket(pub u64);

impl Ticket {
    /// No way has the key 0.
    pub const NONE: Self = Self(0);

    /// `cookie` is the kernel's number for the socket.
    pub fn new(way: u32, cookie: u64) -> Self {
        Self(cookie << 32 | u64::from(way))
    }

    #[inline(always)]
    pub fn way(self) -> u32 {
        self.0 as u32
    }

    #[inline(always)]
    pub fn is_for(self, cookie: u64) -> bool {
        self.0 >> 32 == cookie & u64::from(u32::MAX)
    }
}

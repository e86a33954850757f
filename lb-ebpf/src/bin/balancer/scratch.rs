//! What is known of a packet that has left the common path. It lies in a per-CPU map, since it
//! must outlast jumps between programs, and would not fit their stacks.

use lb_common::{
    counters::DropReason, fragments::Datagram, headers::Headers, image::Number, nat::Translation,
};

use crate::{icmp::Problem, log, nat, schedule};

pub struct Scratch {
    pub reading: Reading,
    pub packet: Headers,
    /// Of [`Reading::Faulty`].
    pub fault: DropReason,
    /// Of [`Reading::Error`].
    pub problem: Problem,
    pub quote: Headers,
    /// Of a fragment.
    pub datagram: Datagram,
    /// The backend that the packet has chosen for itself, or that its first fragment went to.
    pub wish: Number,
    /// The VLAN tag that the frame came with, in wire order, or 0.
    pub tag: u32,
    pub out: Translation,
    pub nat: nat::Work,
    pub subject: schedule::Subject,
    pub line: log::Line,
}

/// How far a frame could be read.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Reading {
    NotIp,
    /// Only its addresses are known.
    Faulty,
    /// It has ports, but not all that its headers promise.
    Short,
    /// A later fragment whose first has not come.
    Orphan,
    /// All of it. A later fragment has its first's protocol and ports.
    Whole,
    /// All of an ICMP error that is addressed to the sender of what it quotes.
    Error,
}

impl Scratch {
    /// Where in the frame the quote's transport header lies.
    #[inline(always)]
    pub fn quoted_transport(&self) -> u32 {
        self.packet.transport().wrapping_add(8).wrapping_add(self.quote.header_length)
    }
}

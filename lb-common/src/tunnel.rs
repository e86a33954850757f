//! The three tunnels, as both of their ends must know them.

use crate::flow::{Family, Ports, UDP};

/// IANA's port for Generic UDP Encapsulation.
pub const GUE_PORT: u16 = 6080;
/// GRE's protocol number.
pub const GRE: u8 = 47;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tunnel {
    /// RFC 2003, RFC 2473 and RFC 4213.
    Ipip,
    /// GUE's variant 1: the packet directly follows the UDP header.
    Gue,
    /// RFC 2784, without a checksum or a key.
    Gre,
}

impl Tunnel {
    /// What lies between the outer IP header and the packet.
    #[inline(always)]
    pub const fn header_length(self) -> u16 {
        match self {
            Self::Ipip => 0,
            Self::Gue => 8,
            Self::Gre => 4,
        }
    }

    /// How much a packet grows.
    #[inline(always)]
    pub const fn overhead(self, outer: Family) -> u16 {
        outer.header_length() + self.header_length()
    }

    /// Whether a packet with this protocol and these ports may be of any of them.
    #[inline(always)]
    pub fn may_be(protocol: u8, ports: Ports) -> bool {
        let is_ipip = protocol == Family::V4.tunnelled() || protocol == Family::V6.tunnelled();
        is_ipip || protocol == GRE || (protocol == UDP && ports.service() == GUE_PORT)
    }

    /// The outer header's protocol.
    #[inline(always)]
    pub const fn protocol(self, inner: Family) -> u8 {
        match self {
            Self::Ipip => inner.tunnelled(),
            Self::Gue => UDP,
            Self::Gre => GRE,
        }
    }
}

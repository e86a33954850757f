//! Any IP packet's headers, read into a form that is the same for both families. The common
//! packet is forwarded without this.

use core::hint::black_box;

use crate::{
    choose::Packet,
    counters::DropReason::{self, Malformed, Truncated},
    flow::{Address, Family, Flow, Ports, Segment, TCP, UDP, flags},
    nat::Signals,
    verifier::unknown,
};

/// The bytes of a frame.
pub trait Wire: Copy {
    /// `N` words from `offset` on, in wire order, if there are that many.
    fn words<const N: usize>(self, offset: u32) -> Option<[u32; N]>;
}

impl Wire for &[u8] {
    fn words<const N: usize>(self, offset: u32) -> Option<[u32; N]> {
        Some(bytemuck::pod_read_unaligned(self.get(offset as usize..)?.get(..4 * N)?))
    }
}

pub const ETHERNET: u32 = 14;
/// The least that every IPv6 link carries (RFC 8200, section 5).
pub const IPV6_MIN_MTU: u32 = 1280;

/// IPv6's extension headers.
pub mod extension {
    pub const HOP_BY_HOP: u8 = 0;
    pub const ROUTING: u8 = 43;
    pub const FRAGMENT: u8 = 44;
    pub const DESTINATION: u8 = 60;

    pub const FRAGMENT_LENGTH: u32 = 8;
    /// The most that a packet may have, and the longest that its headers may be with them.
    pub const MOST: u32 = 8;
    pub const LONGEST: u32 = 1024;
}

/// Which part of its datagram a packet is. The default is all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// In host order.
    pub id: u32,
    /// As IPv6 has it: the offset in bytes, and in the lowest bit whether more follow.
    place: u32,
}

impl Piece {
    const DONT_FRAGMENT: u16 = 0x4000;

    /// `offset` is a multiple of 8.
    #[inline(always)]
    pub fn new(id: u32, offset: u32, has_more: bool) -> Self {
        Self { id, place: offset | u32::from(has_more) }
    }

    #[inline(always)]
    pub fn offset(self) -> u32 {
        self.place & !7
    }

    #[inline(always)]
    pub fn has_more(self) -> bool {
        self.place & 1 != 0
    }

    #[inline(always)]
    pub fn is_fragment(self) -> bool {
        self.place != 0
    }

    /// Whether it is a fragment that has no transport header.
    #[inline(always)]
    pub fn is_later(self) -> bool {
        self.place > 1
    }

    /// The second word of an IPv4 header.
    #[inline(always)]
    pub fn ipv4_word(self, forbids_fragments: bool) -> u32 {
        let flags = u32::from(forbids_fragments) * u32::from(Self::DONT_FRAGMENT);
        (self.id << 16 | flags | (self.place & 1) << 13 | self.place >> 3).to_be()
    }

    #[inline(always)]
    pub fn ipv6_header(self, next: u8) -> [u32; 2] {
        [(u32::from(next) << 24 | self.place).to_be(), self.id.to_be()]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Headers {
    /// The ports are whatever four bytes follow the IP headers.
    pub flow: Flow,
    pub tcp: Signals,
    pub piece: Piece,
    /// Of the IP packet, and of its header with any options or extension headers.
    pub length: u32,
    pub header_length: u32,
    /// Of the TCP options.
    pub options_length: u32,
    /// Within an IPv6 packet: the end of its fragment header, or 0.
    pub fragment_end: u32,
    /// Within an IPv6 packet: the byte that names the protocol.
    pub protocol_at: u32,
    pub protocol: u8,
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub class: u8,
    /// IPv4's "don't fragment". Always set for IPv6.
    pub forbids_fragments: bool,
}

/// Why a packet has no ports to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    /// Not even its addresses are there.
    Cut,
    Faulty(DropReason),
}

impl Headers {
    /// For a caller that has none to overwrite.
    pub fn of(wire: impl Wire, at: u32, family: Family) -> Result<Self, Unreadable> {
        let nowhere = Address::default();
        let mut headers = Self {
            flow: Flow { family, client: nowhere, service: nowhere, ports: Ports(0) },
            tcp: Signals::default(),
            piece: Piece::default(),
            length: 0,
            header_length: 0,
            options_length: 0,
            fragment_end: 0,
            protocol_at: 0,
            protocol: 0,
            hop_limit: 0,
            class: 0,
            forbids_fragments: false,
        };
        headers.read_ip(wire, at, family).map(|()| headers)
    }

    /// Reads the IP headers at `at` and the ports, which is all that an ICMP error's quote must
    /// have. A later fragment's ports are left zero.
    #[inline(always)]
    pub fn read_ip(&mut self, wire: impl Wire, at: u32, family: Family) -> Result<(), Unreadable> {
        (self.tcp, self.options_length, self.fragment_end) = (Signals::default(), 0, 0);
        match family {
            Family::V4 => self.read_ipv4(wire.words(at).ok_or(Unreadable::Cut)?),
            Family::V6 => (self.read_ipv6(wire.words(at).ok_or(Unreadable::Cut)?))
                .and_then(|()| self.skip_extensions(wire, at)),
        }
        .and_then(|()| self.read_ports(wire, at))
        .map_err(Unreadable::Faulty)
    }

    #[inline(always)]
    fn read_ipv4(&mut self, [start, piece, rest, from, to]: [u32; 5]) -> Result<(), DropReason> {
        let (client, service) = (Address([from, 0, 0, 0]), Address([to, 0, 0, 0]));
        self.flow = Flow { family: Family::V4, client, service, ports: Ports(0) };
        let (start, piece) = (u32::from_be(start), u32::from_be(piece));
        (self.class, self.length) = ((start >> 16) as u8, start & 0xffff);
        (self.hop_limit, self.protocol) = (rest as u8, (rest >> 8) as u8);
        self.piece = Piece { id: piece >> 16, place: (piece & 0x1fff) << 3 | piece >> 13 & 1 };
        self.forbids_fragments = piece as u16 & Piece::DONT_FRAGMENT != 0;
        self.header_length = (start >> 24 & 0xf) * 4;
        if matches!(start >> 24, 0x45..=0x4f) { Ok(()) } else { Err(Malformed) }
    }

    #[inline(always)]
    fn read_ipv6(&mut self, header: [u32; 10]) -> Result<(), DropReason> {
        let [start, rest, a, b, c, d, e, f, g, h] = header;
        let (client, service) = (Address([a, b, c, d]), Address([e, f, g, h]));
        self.flow = Flow { family: Family::V6, client, service, ports: Ports(0) };
        let (start, rest) = (u32::from_be(start), u32::from_be(rest));
        (self.class, self.length) = ((start >> 20) as u8, 40 + (rest >> 16));
        (self.protocol, self.hop_limit) = ((rest >> 8) as u8, rest as u8);
        (self.piece, self.forbids_fragments) = (Piece::default(), true);
        (self.header_length, self.protocol_at) = (40, 6);
        if start >> 28 == 6 { Ok(()) } else { Err(Malformed) }
    }

    /// RFC 8200, section 4.
    #[inline(always)]
    fn skip_extensions(&mut self, wire: impl Wire, at: u32) -> Result<(), DropReason> {
        use extension::*;
        // Linux 6.1 loses track of a narrower counter on the stack, and sees an endless loop.
        for _ in 0..black_box(u64::from(MOST) + 1) {
            let (kind, start) = (self.protocol, unknown(self.header_length));
            if !matches!(kind, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION)
                || self.piece.is_later()
            {
                return Ok(());
            }
            let [first, id] = wire.words(at.wrapping_add(start)).ok_or(Truncated)?;
            let [next, words, _, segments_left] = first.to_le_bytes();
            let mut end = start.wrapping_add(FRAGMENT_LENGTH);
            if kind != FRAGMENT {
                end = end.wrapping_add(8 * u32::from(words));
            } else if self.fragment_end == 0 {
                self.piece = Piece { id: u32::from_be(id), place: u32::from_be(first) & 0xfff9 };
                self.fragment_end = end;
            } else {
                return Err(Malformed);
            }
            // With segments left, the packet is on its way to another host.
            if end > LONGEST || (kind == ROUTING && segments_left != 0) {
                return Err(Malformed);
            }
            (self.protocol, self.protocol_at, self.header_length) = (next, start, end);
        }
        Err(Malformed)
    }

    #[inline(always)]
    fn read_ports(&mut self, wire: impl Wire, at: u32) -> Result<(), DropReason> {
        let payload = self.length.checked_sub(self.header_length).ok_or(Truncated)?;
        if self.piece.is_later() {
            let fits = self.piece.offset().wrapping_add(payload) <= u16::MAX.into();
            return if fits { Ok(()) } else { Err(Malformed) };
        }
        let ports = wire.words(at.wrapping_add(self.header_length)).filter(|_| payload >= 4);
        [self.flow.ports.0] = ports.ok_or(Truncated)?;
        Ok(())
    }

    /// Reads on in a packet that follows an Ethernet header. A first fragment must hold the whole
    /// transport header (RFC 1858, RFC 7112).
    #[inline(always)]
    pub fn read_transport(&mut self, wire: impl Wire) -> Option<()> {
        let payload = self.payload_length();
        if self.piece.is_later() {
            return Some(());
        }
        if self.protocol != TCP {
            return (payload >= 8).then_some(());
        }
        let [_, sequence, acknowledged, control, _] = wire.words(self.transport())?;
        let (header, flags) = ((control >> 4 & 0xf) * 4, (control >> 8) as u8);
        self.options_length = header.checked_sub(20)?;
        let sequence = u32::from_be(sequence);
        let counted_flags = u32::from(flags & flags::FIN != 0) + u32::from(flags & flags::SYN != 0);
        let end = sequence.wrapping_add(payload.checked_sub(header)? + counted_flags);
        let acknowledged = u32::from_be(acknowledged);
        self.tcp = Signals { sequence, acknowledged, end, flags: flags.into() };
        Some(())
    }

    /// The offset in the frame of what follows the IP headers.
    #[inline(always)]
    pub fn transport(&self) -> u32 {
        ETHERNET.wrapping_add(self.header_length)
    }

    #[inline(always)]
    pub fn payload_length(&self) -> u32 {
        self.length.wrapping_sub(self.header_length)
    }

    #[inline(always)]
    pub fn has_ports(&self) -> bool {
        matches!(self.protocol, TCP | UDP)
    }

    #[inline(always)]
    pub fn is_icmp(&self) -> bool {
        self.protocol == self.flow.family.icmp()
    }

    /// Whether its IP headers can be exchanged for others, as in a change of family. Extension
    /// headers after a fragment header count towards the other fragments' offsets.
    #[inline(always)]
    pub fn has_separable_headers(&self) -> bool {
        !self.piece.is_fragment()
            || self.fragment_end == 0
            || self.fragment_end == self.header_length
    }

    /// Options and extension headers stay, unless the packet changes family.
    #[inline(always)]
    pub fn header_length_as(&self, family: Family) -> u32 {
        if family == self.flow.family {
            self.header_length
        } else {
            plain_length(family, self.piece)
        }
    }

    /// The same for each of the fragments that it may be split into.
    #[inline(always)]
    pub fn split_header_length_as(&self, family: Family) -> u32 {
        let has_header = match self.flow.family {
            Family::V4 => self.piece.is_fragment(),
            Family::V6 => self.fragment_end != 0,
        };
        let gains_header = family == Family::V6 && !has_header;
        self.header_length_as(family) + u32::from(gains_header) * extension::FRAGMENT_LENGTH
    }

    /// How long it may be as a packet of `family`, on a way with this `mtu`. An IPv4 sender need
    /// not heed an error that asks for less than IPv6's least MTU, and Linux may not for UDP. What
    /// it sends at that size must therefore pass any IPv6 hop (RFC 7915, 4.1).
    #[inline(always)]
    pub fn limit_as(&self, family: Family, mtu: u32) -> u32 {
        let is_least =
            family == Family::V6 && self.flow.family == Family::V4 && self.length <= IPV6_MIN_MTU;
        if is_least && self.may_be_split() { mtu.min(IPV6_MIN_MTU) } else { mtu }
    }

    /// Whether it is better split than refused with "too big": its sender allows that, has split
    /// it already, or could send no less (RFC 2473, 7.1).
    #[inline(always)]
    pub fn may_be_split(&self) -> bool {
        let is_least = self.flow.family == Family::V6 && self.length <= IPV6_MIN_MTU;
        !self.forbids_fragments || self.piece.is_fragment() || is_least
    }
}

/// The length of the IP headers of a packet that has no more of them than it needs.
#[inline(always)]
pub fn plain_length(family: Family, piece: Piece) -> u32 {
    let has_fragment_header = family == Family::V6 && piece.is_fragment();
    u32::from(family.header_length()) + u32::from(has_fragment_header) * extension::FRAGMENT_LENGTH
}

impl Packet for &Headers {
    #[inline(always)]
    fn client(&self) -> (Address, Family, Ports) {
        (self.flow.client, self.flow.family, self.flow.ports)
    }

    #[inline(always)]
    fn flow(&self) -> Flow {
        self.flow
    }

    #[inline(always)]
    fn segment(&self, protocol: u8) -> Segment {
        match protocol {
            TCP => Segment::from_tcp_flags(self.tcp.flags as u8),
            _ => Segment::Datagram,
        }
    }
}

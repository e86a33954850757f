//! IPv4 and IPv6 headers behind one trait, so that the rest is written once and compiled twice.

use lb_common::{
    choose::Packet,
    counters::DropReason,
    flow::{Address, Family, Flow, Ports, Segment, TCP},
    image::{Backend, Directory, Image, Lane, ListenKey},
};

use crate::frame::{Bytes, ETHERNET, Frame};

/// In wire order.
#[inline(always)]
pub fn ether_type(ethernet: Bytes<ETHERNET>) -> u16 {
    ethernet.get::<12, _>()
}

pub trait Ip: Copy {
    const FAMILY: Family;
    /// In wire order.
    const ETHER_TYPE: u16 = Self::FAMILY.ether_type();
    const TUNNELLED: u8 = Self::FAMILY.tunnelled();

    /// The header at an offset in the frame.
    fn at(frame: Frame, offset: usize) -> Option<Self>;
    #[inline(always)]
    fn of(frame: Frame) -> Option<Self> {
        Self::at(frame, ETHERNET)
    }
    /// The quick way to [`Ip::transport`], which knows only headers without options.
    fn plain(frame: Frame) -> Option<Transport<Self>>;
    fn source(self) -> Address;
    fn destination(self) -> Address;
    fn protocol(self) -> u8;
    fn hop_limit(self) -> u8;
    /// DSCP and ECN.
    fn class(self) -> u8;
    /// Of the whole IP packet, as the header has it.
    fn length(self) -> u32;
    /// How much of the frame lies from this header on.
    fn remaining(self) -> usize;
    /// The ports, unless this is no packet that has them here.
    fn transport(self) -> Result<Transport<Self>, DropReason>;
}

#[derive(Clone, Copy)]
pub struct Ipv4(Bytes<20>);

impl Ipv4 {
    /// The fragment offset and "more fragments", in wire order.
    const FRAGMENT: u16 = 0x3fff_u16.to_be();

    #[inline(always)]
    pub fn forbids_fragments(self) -> bool {
        self.0.get::<6, u8>() & Backend::IPV4_FLAGS[0] != 0
    }
}

impl Ip for Ipv4 {
    const FAMILY: Family = Family::V4;

    #[inline(always)]
    fn at(frame: Frame, offset: usize) -> Option<Self> {
        frame.at(offset).map(Self)
    }

    #[inline(always)]
    fn plain(frame: Frame) -> Option<Transport<Self>> {
        let head = frame.head::<{ ETHERNET + 20 + 4 }>()?;
        let (ip, ports) = (head.part::<ETHERNET, 20>(), head.part::<{ ETHERNET + 20 }, 4>());
        let is_plain = ip.get::<0, u8>() == 0x45 && ip.get::<6, u16>() & Self::FRAGMENT == 0;
        is_plain.then_some(Transport { ip: Self(ip), ports, offset: 20 })
    }

    #[inline(always)]
    fn source(self) -> Address {
        Address([self.0.get::<12, _>(), 0, 0, 0])
    }

    #[inline(always)]
    fn destination(self) -> Address {
        Address([self.0.get::<16, _>(), 0, 0, 0])
    }

    #[inline(always)]
    fn protocol(self) -> u8 {
        self.0.get::<9, _>()
    }

    #[inline(always)]
    fn hop_limit(self) -> u8 {
        self.0.get::<8, _>()
    }

    #[inline(always)]
    fn class(self) -> u8 {
        self.0.get::<1, _>()
    }

    #[inline(always)]
    fn length(self) -> u32 {
        u16::from_be(self.0.get::<2, _>()).into()
    }

    #[inline(always)]
    fn remaining(self) -> usize {
        self.0.remaining()
    }

    #[inline(always)]
    fn transport(self) -> Result<Transport<Self>, DropReason> {
        let version_and_words = self.0.get::<0, u8>();
        if version_and_words.wrapping_sub(0x45) > 10 {
            return Err(DropReason::Malformed);
        }
        if self.0.get::<6, u16>() & Self::FRAGMENT != 0 {
            return Err(DropReason::Fragment);
        }
        let offset = usize::from(version_and_words & 0xf) * 4;
        let ports = self.0.at(offset).ok_or(DropReason::Truncated)?;
        Ok(Transport { ip: self, ports, offset: offset as u32 })
    }
}

#[derive(Clone, Copy)]
pub struct Ipv6(Bytes<40>);

impl Ipv6 {
    const FRAGMENT_HEADER: u8 = 44;

    #[inline(always)]
    fn address(bytes: Bytes<16>) -> Address {
        Address([
            bytes.get::<0, _>(),
            bytes.get::<4, _>(),
            bytes.get::<8, _>(),
            bytes.get::<12, _>(),
        ])
    }
}

impl Ip for Ipv6 {
    const FAMILY: Family = Family::V6;

    #[inline(always)]
    fn at(frame: Frame, offset: usize) -> Option<Self> {
        frame.at(offset).map(Self)
    }

    #[inline(always)]
    fn plain(frame: Frame) -> Option<Transport<Self>> {
        let head = frame.head::<{ ETHERNET + 40 + 4 }>()?;
        let (ip, ports) = (head.part::<ETHERNET, 40>(), head.part::<{ ETHERNET + 40 }, 4>());
        let is_plain = ip.get::<0, u8>() >> 4 == 6;
        is_plain.then_some(Transport { ip: Self(ip), ports, offset: 40 })
    }

    #[inline(always)]
    fn source(self) -> Address {
        Self::address(self.0.part::<8, 16>())
    }

    #[inline(always)]
    fn destination(self) -> Address {
        Self::address(self.0.part::<24, 16>())
    }

    #[inline(always)]
    fn protocol(self) -> u8 {
        self.0.get::<6, _>()
    }

    #[inline(always)]
    fn hop_limit(self) -> u8 {
        self.0.get::<7, _>()
    }

    #[inline(always)]
    fn class(self) -> u8 {
        (u16::from_be(self.0.get::<0, _>()) >> 4) as u8
    }

    #[inline(always)]
    fn length(self) -> u32 {
        40 + u32::from(u16::from_be(self.0.get::<4, _>()))
    }

    #[inline(always)]
    fn remaining(self) -> usize {
        self.0.remaining()
    }

    #[inline(always)]
    fn transport(self) -> Result<Transport<Self>, DropReason> {
        if self.0.get::<0, u8>() >> 4 != 6 {
            return Err(DropReason::Malformed);
        }
        if self.protocol() == Self::FRAGMENT_HEADER {
            return Err(DropReason::Fragment);
        }
        let ports = self.0.at(40).ok_or(DropReason::Truncated)?;
        Ok(Transport { ip: self, ports, offset: 40 })
    }
}

/// An IP packet and the four bytes after its header. They are ports if a service listens on
/// its protocol.
#[derive(Clone, Copy)]
pub struct Transport<I> {
    ip: I,
    ports: Bytes<4>,
    offset: u32,
}

impl<I: Ip> Transport<I> {
    #[inline(always)]
    pub fn header_length(&self) -> u32 {
        self.offset
    }

    #[inline(always)]
    fn listen_key(&self) -> ListenKey {
        ListenKey::port(I::FAMILY, self.ip.protocol(), u16::from_be(self.ports.get::<2, _>()))
    }

    /// The lane that listens on exactly this packet's port.
    #[inline(always)]
    pub fn find_lane<'a>(&self, image: &'a impl Image, directory: &Directory) -> Option<&'a Lane> {
        directory.lane(image, &self.ip.destination(), I::FAMILY, self.listen_key())
    }

    /// The same, or one with a range that holds it.
    #[inline(always)]
    pub fn find_any_lane<'a>(
        &self,
        image: &'a impl Image,
        directory: &Directory,
    ) -> Option<&'a Lane> {
        directory.any_lane(image, &self.ip.destination(), I::FAMILY, self.listen_key())
    }

    /// The IP packet's length, if the frame holds all of it and it holds the lane's header.
    #[inline(always)]
    pub fn whole_length(&self, lane: &Lane) -> Option<u32> {
        let length = self.ip.length();
        let shortest = self.offset + u32::from(lane.header_length);
        (shortest <= length && length as usize <= self.ip.remaining()).then_some(length)
    }
}

impl<I: Ip> Packet for Transport<I> {
    #[inline(always)]
    fn client(&self) -> (Address, Family, Ports) {
        (self.ip.source(), I::FAMILY, Ports(self.ports.get::<0, _>()))
    }

    #[inline(always)]
    fn flow(&self) -> Flow {
        let (client, family, ports) = self.client();
        Flow { family, client, service: self.ip.destination(), ports }
    }

    #[inline(always)]
    fn segment(&self, protocol: u8) -> Segment {
        match self.ports.at::<14>(0) {
            Some(tcp) if protocol == TCP => Segment::from_tcp_flags(tcp.get::<13, _>()),
            _ => Segment::Datagram,
        }
    }
}

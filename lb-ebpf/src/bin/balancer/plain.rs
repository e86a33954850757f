//! The common packet: whole, without options or extension headers, and in the frame's first
//! buffer. Both families are behind one trait, so that its path is written once and compiled twice.

use lb_common::{
    choose::Packet,
    flow::{Address, Family, Flow, Ports, Segment, TCP, flags},
    hints::usually,
    image::{Backend, Directory, Image, Lane, ListenKey},
};

use crate::frame::{Bytes, ETHERNET, Frame};

/// As much as any plain packet's frame has.
pub type Head = Bytes<{ ETHERNET + 24 }>;

/// Calls `$function::<P>(packet, $arguments)` if the frame holds a plain packet.
macro_rules! with_plain {
    ($function:ident($frame:ident $(, $argument:expr)*)) => {{
        use $crate::plain::{Head, Ipv4, Ipv6, Plain};
        let head: Head = $frame.head()?;
        match head.get::<12, _>() {
            Ipv4::ETHER_TYPE => $function(Ipv4::after(head)?, $frame $(, $argument)*),
            Ipv6::ETHER_TYPE => $function(Ipv6::after(head)?, $frame $(, $argument)*),
            _ => {
                core::hint::cold_path();
                None
            }
        }
    }};
}
pub(crate) use with_plain;

pub trait Plain: Packet {
    const FAMILY: Family;
    /// In wire order.
    const ETHER_TYPE: u16 = Self::FAMILY.ether_type();
    const HEADER: u32 = Self::FAMILY.header_length() as u32;

    /// `head` is that of a frame with this family's EtherType.
    fn after(head: Head) -> Option<Self>;
    fn source(self) -> Address;
    fn destination(self) -> Address;
    fn protocol(self) -> u8;
    fn hop_limit(self) -> u8;
    /// Of the whole IP packet, as the header has it.
    fn length(self) -> u32;
    /// How much of the frame's first buffer lies from the IP header on.
    fn remaining(self) -> usize;
    /// The four bytes after the IP header. They are ports if a service listens on its protocol.
    fn ports(self) -> Bytes<4>;

    #[inline(always)]
    fn of(frame: Frame) -> Option<Self> {
        Self::after(frame.head()?)
    }

    #[inline(always)]
    fn listen_key(self) -> ListenKey {
        ListenKey::port(Self::FAMILY, self.protocol(), u16::from_be(self.ports().get::<2, _>()))
    }

    #[inline(always)]
    fn lane<'a>(self, image: &'a impl Image, directory: &Directory) -> Option<&'a Lane> {
        directory.any_lane(image, &self.destination(), Self::FAMILY, self.listen_key())
    }

    /// The IP packet's length, if all of it is here and it holds a transport `header` this long.
    #[inline(always)]
    fn whole_length(self, header: u8) -> Option<u32> {
        let (length, shortest) = (self.length(), Self::HEADER + u32::from(header));
        usually(shortest <= length)?;
        usually(length as usize <= self.remaining()).map(|()| length)
    }

    /// Of a TCP header that has none of SYN, FIN and RST, and is not too short.
    #[inline(always)]
    fn quiet_header_length(self) -> Option<u8> {
        let [words, flags] = self.ports().at::<14>(0)?.get::<12, u16>().to_le_bytes();
        let length = words >> 4 << 2;
        (flags & (flags::SYN | flags::FIN | flags::RST) == 0 && length >= 20).then_some(length)
    }

    /// If it is TCP.
    #[inline(always)]
    fn acknowledged(self) -> Option<u32> {
        let tcp = self.ports().at::<12>(0).filter(|_| self.protocol() == TCP)?;
        Some(u32::from_be(tcp.get::<8, _>()))
    }

    /// Its offset in the frame, and its length.
    #[inline(always)]
    fn udp_payload(self) -> Option<(u32, u32)> {
        let headers = Self::HEADER + 8;
        Some((ETHERNET as u32 + headers, self.length().checked_sub(headers)?))
    }
}

macro_rules! packet {
    ($plain:ty) => {
        impl Packet for $plain {
            #[inline(always)]
            fn client(&self) -> (Address, Family, Ports) {
                (self.source(), Self::FAMILY, Ports(self.ports().get::<0, _>()))
            }

            #[inline(always)]
            fn flow(&self) -> Flow {
                let (client, family, ports) = self.client();
                Flow { family, client, service: self.destination(), ports }
            }

            #[inline(always)]
            fn segment(&self, protocol: u8) -> Segment {
                match self.ports().at::<14>(0) {
                    Some(tcp) if protocol == TCP => Segment::from_tcp_flags(tcp.get::<13, _>()),
                    _ => Segment::Datagram,
                }
            }
        }
    };
}

packet!(Ipv4);
packet!(Ipv6);

#[derive(Clone, Copy)]
pub struct Ipv4(Bytes<24>);

impl Plain for Ipv4 {
    const FAMILY: Family = Family::V4;

    #[inline(always)]
    fn after(head: Head) -> Option<Self> {
        /// The fragment offset and "more fragments", in wire order.
        const FRAGMENT: u16 = 0x3fff_u16.to_be();
        let ip = head.part::<ETHERNET, 24>();
        usually(ip.get::<0, u8>() == Backend::IPV4_START)?;
        usually(ip.get::<6, u16>() & FRAGMENT == 0).map(|()| Self(ip))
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
    fn length(self) -> u32 {
        u16::from_be(self.0.get::<2, _>()).into()
    }

    #[inline(always)]
    fn remaining(self) -> usize {
        self.0.remaining()
    }

    #[inline(always)]
    fn ports(self) -> Bytes<4> {
        self.0.part::<20, 4>()
    }
}

#[derive(Clone, Copy)]
pub struct Ipv6(Bytes<44>);

impl Plain for Ipv6 {
    const FAMILY: Family = Family::V6;

    /// No service listens on the number of an extension header, so that needs no test.
    #[inline(always)]
    fn after(head: Head) -> Option<Self> {
        let ip = head.at::<{ ETHERNET + 44 }>(0)?.part::<ETHERNET, 44>();
        usually(ip.get::<0, u8>() >> 4 == 6).map(|()| Self(ip))
    }

    #[inline(always)]
    fn source(self) -> Address {
        Address(self.0.part::<8, 16>().words())
    }

    #[inline(always)]
    fn destination(self) -> Address {
        Address(self.0.part::<24, 16>().words())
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
    fn length(self) -> u32 {
        40 + u32::from(u16::from_be(self.0.get::<4, _>()))
    }

    #[inline(always)]
    fn remaining(self) -> usize {
        self.0.remaining()
    }

    #[inline(always)]
    fn ports(self) -> Bytes<4> {
        self.0.part::<40, 4>()
    }
}

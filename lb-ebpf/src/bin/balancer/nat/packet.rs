//! A packet's headers, read once into a form that is the same for both families.

use lb_common::{
    choose::Packet,
    flow::{Family, Flow, TCP, UDP, flags},
    nat::Signals,
};

use crate::{
    frame::{ETHERNET, Frame},
    icmp,
    parse::{Ip, Ipv4, Ipv6, ether_type},
};

pub struct Parsed {
    pub flow: Flow,
    pub tcp: Signals,
    /// Of the IP packet, and of its header.
    pub length: u32,
    pub header_length: u32,
    /// Of the TCP options.
    pub options_length: u32,
    pub protocol: u8,
    pub hop_limit: u8,
    pub class: u8,
}

impl Parsed {
    /// `None` unless it is a whole TCP, UDP or ICMP packet.
    #[inline(never)]
    pub fn read(&mut self, frame: Frame) -> Option<()> {
        match ether_type(frame.head()?) {
            Ipv4::ETHER_TYPE => self.read_ip(Ipv4::of(frame)?),
            _ => self.read_ip(Ipv6::of(frame)?),
        }?;
        let payload = self.length.checked_sub(self.header_length)?;
        if self.length as usize > frame.packet_length() {
            return None;
        }
        (self.tcp, self.options_length) = (Signals::default(), 0);
        if self.protocol != TCP {
            let is_known =
                self.protocol == UDP || self.protocol == icmp::protocol(self.flow.family);
            return (is_known && payload >= 8).then_some(());
        }
        let tcp = frame.at::<20>(self.transport())?;
        let header = u32::from(tcp.get::<12, u8>() >> 4) * 4;
        self.options_length = header.checked_sub(20)?;
        let (sequence, flags) = (u32::from_be(tcp.get::<4, _>()), tcp.get::<13, u8>());
        let counted_flags = u32::from(flags & flags::FIN != 0) + u32::from(flags & flags::SYN != 0);
        let end = sequence.wrapping_add(payload.checked_sub(header)? + counted_flags);
        self.tcp = Signals {
            sequence,
            acknowledged: u32::from_be(tcp.get::<8, _>()),
            end,
            flags: flags.into(),
        };
        Some(())
    }

    /// Reads the IP header and the ports, which is all that an ICMP error's quote must have.
    #[inline(always)]
    pub fn read_ip(&mut self, ip: impl Ip) -> Option<()> {
        let transport = ip.transport().ok()?;
        self.flow = transport.flow();
        (self.length, self.header_length) = (ip.length(), transport.header_length());
        (self.protocol, self.hop_limit, self.class) = (ip.protocol(), ip.hop_limit(), ip.class());
        Some(())
    }

    /// The offset in the frame of what follows the IP header.
    #[inline(always)]
    pub fn transport(&self) -> usize {
        ETHERNET + self.header_length as usize
    }

    #[inline(always)]
    pub fn payload_length(&self) -> u32 {
        self.length.wrapping_sub(self.header_length)
    }

    /// IPv4 options stay, unless the packet changes family.
    #[inline(always)]
    pub fn header_length_as(&self, family: Family) -> u32 {
        if family == self.flow.family { self.header_length } else { family.header_length().into() }
    }
}

//! What identifies a packet's flow.

use core::net::IpAddr;

use bytemuck::{Pod, Zeroable};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Family {
    V4 = 4,
    V6 = 6,
}

impl Family {
    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// The length of an IP header without options.
    #[inline(always)]
    pub const fn header_length(self) -> u16 {
        match self {
            Self::V4 => 20,
            Self::V6 => 40,
        }
    }

    /// In wire order.
    #[inline(always)]
    pub const fn ether_type(self) -> u16 {
        match self {
            Self::V4 => 0x0800_u16.to_be(),
            Self::V6 => 0x86dd_u16.to_be(),
        }
    }

    /// In wire order.
    #[inline(always)]
    pub fn of_ether_type(ether_type: u16) -> Option<Self> {
        [Self::V4, Self::V6].into_iter().find(|family| family.ether_type() == ether_type)
    }

    /// The protocol number of this family's ICMP.
    #[inline(always)]
    pub const fn icmp(self) -> u8 {
        match self {
            Self::V4 => 1,
            Self::V6 => 58,
        }
    }

    /// The protocol number of this family inside a tunnel.
    #[inline(always)]
    pub const fn tunnelled(self) -> u8 {
        match self {
            Self::V4 => 4,
            Self::V6 => 41,
        }
    }
}

/// An address's bytes in wire order. IPv4 takes the first word and leaves the rest zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address(pub [u32; 4]);

impl Address {
    #[inline(always)]
    pub fn is(&self, other: &Self, family: Family) -> bool {
        let (a, b) = (&self.0, &other.0);
        a[0] == b[0] && (family == Family::V4 || (a[1] == b[1] && a[2] == b[2] && a[3] == b[3]))
    }

    /// As a number, high half first, so that addresses sort.
    #[inline(always)]
    pub fn numeric(&self, family: Family) -> [u64; 2] {
        let word = |index: usize| u64::from(u32::from_be(self.0[index]));
        match family {
            Family::V4 => [0, word(0)],
            Family::V6 => [word(0) << 32 | word(1), word(2) << 32 | word(3)],
        }
    }

    pub fn to_ip(self, family: Family) -> IpAddr {
        match family {
            Family::V4 => self.0[0].to_le_bytes().into(),
            Family::V6 => bytemuck::cast::<_, [u8; 16]>(self.0).into(),
        }
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(v4) => Self([u32::from_le_bytes(v4.octets()), 0, 0, 0]),
            IpAddr::V6(v6) => Self(bytemuck::cast(v6.octets())),
        }
    }
}

/// The first four bytes of a TCP or UDP header, in wire order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports(pub u32);

impl Ports {
    #[inline(always)]
    pub fn new(client: u16, service: u16) -> Self {
        Self(u32::from(client.to_be()) | u32::from(service.to_be()) << 16)
    }

    #[inline(always)]
    pub fn client(self) -> u16 {
        u16::from_be(self.0 as u16)
    }

    #[inline(always)]
    pub fn service(self) -> u16 {
        u16::from_be((self.0 >> 16) as u16)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Aligned, so that BPF copies it in words and not by a call.
#[repr(align(8))]
pub struct Flow {
    pub family: Family,
    pub client: Address,
    pub service: Address,
    pub ports: Ports,
}

impl Flow {
    /// `==`, without a call to compare memory, which BPF does not have.
    #[inline(always)]
    pub fn is(&self, other: &Self) -> bool {
        self.family == other.family
            && self.ports == other.ports
            && self.client.is(&other.client, self.family)
            && self.service.is(&other.service, self.family)
    }

    /// For a flow that is of `family`, so that the compiler knows an IPv4 address's zeros.
    #[inline(always)]
    #[must_use]
    pub fn within(&self, family: Family) -> Self {
        let short = |address: Address| Address([address.0[0], 0, 0, 0]);
        match family {
            Family::V4 => {
                Self { family, client: short(self.client), service: short(self.service), ..*self }
            }
            Family::V6 => Self { family, ..*self },
        }
    }

    /// As a packet in the other direction has it.
    #[inline(always)]
    #[must_use]
    pub fn reversed(&self) -> Self {
        let ports = Ports(self.ports.0.rotate_left(16));
        Self { family: self.family, client: self.service, service: self.client, ports }
    }
}

/// TCP's flags.
pub mod flags {
    pub const FIN: u8 = 0x01;
    pub const SYN: u8 = 0x02;
    pub const RST: u8 = 0x04;
    pub const ACK: u8 = 0x10;
}

/// What a packet means for its flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Syn,
    /// FIN or RST.
    Close,
    /// Any other TCP segment.
    Data,
    Datagram,
}

impl Segment {
    #[inline(always)]
    pub fn from_tcp_flags(flags: u8) -> Self {
        use self::flags::{ACK, FIN, RST, SYN};
        if flags & (FIN | RST) != 0 {
            Self::Close
        } else if flags & (SYN | ACK) == SYN {
            Self::Syn
        } else {
            Self::Data
        }
    }
}

//! The lab's address plan, in which everything has an address of each family.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// The command `ip`, for this family alone.
    pub fn ip(self) -> &'static str {
        match self {
            Self::V4 => "ip -4",
            Self::V6 => "ip -6",
        }
    }

    pub(super) fn prefix_len(self) -> u8 {
        match self {
            Self::V4 => 24,
            Self::V6 => 64,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub v4: Ipv4Addr,
    pub v6: Ipv6Addr,
}

impl Addresses {
    pub fn of(self, family: Family) -> IpAddr {
        match family {
            Family::V4 => self.v4.into(),
            Family::V6 => self.v6.into(),
        }
    }

    pub fn port(self, family: Family, port: u16) -> SocketAddr {
        SocketAddr::new(self.of(family), port)
    }
}

/// A /24 and a /64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    v4: [u8; 3],
    v6: [u16; 3],
}

/// 192.0.2.10 and 2001:db8::10.
pub const SERVICE: Addresses = Subnet::SERVICES.host(10);
/// 198.51.100.10 and 2001:db8:1::10.
pub const SECOND_SERVICE: Addresses = Subnet::SECOND_SERVICES.host(10);

impl Subnet {
    /// The balancer's link.
    pub const NEAR: Self = Self { v4: [10, 0, 0], v6: [0xfd00, 0, 0] };
    pub const CLIENTS: Self = Self { v4: [10, 1, 0], v6: [0xfd00, 1, 0] };
    /// Behind the router, as the balancer's first interface sees it.
    pub const FAR: Self = Self { v4: [10, 2, 0], v6: [0xfd00, 2, 0] };
    /// Routed to the balancer's first interface.
    pub const SERVICES: Self = Self { v4: [192, 0, 2], v6: [0x2001, 0xdb8, 0] };
    /// Routed to the balancer's second interface.
    pub const SECOND_SERVICES: Self = Self { v4: [198, 51, 100], v6: [0x2001, 0xdb8, 1] };

    /// The number reads the same in both families: 10.0.0.11 and fd00::11.
    pub const fn host(self, number: u8) -> Addresses {
        let ([a, b, c], [x, y, z]) = (self.v4, self.v6);
        let n = number as u16;
        let digits_as_hex = n / 100 * 0x100 + n / 10 % 10 * 0x10 + n % 10;
        Addresses {
            v4: Ipv4Addr::new(a, b, c, number),
            v6: Ipv6Addr::new(x, y, z, 0, 0, 0, 0, digits_as_hex),
        }
    }

    pub const fn router(self) -> Addresses {
        self.host(1)
    }

    pub const fn balancer(self) -> Addresses {
        self.host(2)
    }

    pub fn prefix(self, family: Family) -> String {
        format!("{}/{}", self.host(0).of(family), family.prefix_len())
    }
}

//! Wraps a packet. The outer header takes its DSCP and ECN (RFC 6040, 4.1), and varies with its
//! flow wherever it can, so that routers and the backend's receive queues spread the flows.

use lb_common::{
    checksum::{self, Sum},
    flow::{Family, TCP, UDP},
    image::{Backend, Route},
    tunnel::{GUE_PORT, Tunnel},
};

use crate::{
    bytes::{Bytes, ETHERNET},
    rewrite::{Outgoing, write_macs},
};

/// The packet to be wrapped.
#[derive(Clone, Copy)]
pub struct Inner {
    family: Family,
    length: u16,
    /// Bits of its flow's hash.
    entropy: u32,
}

/// GUE and GRE.
#[inline(always)]
pub fn wrap_with_header(frame: impl Outgoing, backend: &Backend, inner: Inner) -> Option<()> {
    let route = backend.route;
    if route == Route::through(Tunnel::Gue, Family::V4) {
        wrap_in_ipv4(frame, backend, Tunnel::Gue, inner)
    } else if route == Route::through(Tunnel::Gre, Family::V4) {
        wrap_in_ipv4(frame, backend, Tunnel::Gre, inner)
    } else if route == Route::through(Tunnel::Gre, Family::V6) {
        wrap_in_ipv6(frame, backend, Tunnel::Gre, inner)
    } else {
        let sum = Sum::default().with(sum_of(frame, inner));
        wrap_in_ipv6(frame, backend, Tunnel::Gue, inner)?;
        // RFC 8200, 8.1: over IPv6, UDP must have a checksum.
        let udp = frame.bytes().at::<8>(ETHERNET + 40)?;
        let pseudo_header = sum.with(backend.header_sum).with(inner.spread(backend));
        let pseudo_header = pseudo_header.with(udp.get::<4, u16>()).with(u16::from(UDP).to_be());
        udp.set::<6, _>(pseudo_header.with_all(&udp.words::<2>()).udp_checksum());
        Some(())
    }
}

#[inline(always)]
pub fn wrap_in_ipv4(
    frame: impl Outgoing,
    backend: &Backend,
    tunnel: Tunnel,
    inner: Inner,
) -> Option<()> {
    let overhead = tunnel.overhead(Family::V4);
    frame.make_room(tunnel, Family::V4)?;
    let out = frame.bytes().at::<{ ETHERNET + 20 + 10 }>(0)?;
    let class = inner.write_header(out.part::<{ ETHERNET + 20 }, 10>(), tunnel);
    let (total, spread) = (inner.length.wrapping_add(overhead).to_be(), inner.spread(backend));
    let ([flags, offset], protocol) = (Backend::IPV4_FLAGS, tunnel.protocol(inner.family));
    let fixed = u64::from_le_bytes([0, 0, 0, 0, flags, offset, Backend::HOP_LIMIT, protocol]);
    let start = u32::from(Family::V4.ether_type()) | u32::from(Backend::IPV4_START) << 16;

    write_macs(out.part::<0, 12>(), &backend.exit);
    out.set::<12, _>(start | u32::from(class) << 24);
    out.set::<16, _>(fixed | u64::from(total));
    let high_bytes = (u32::from(protocol) + u32::from(class)) << 8;
    out.set::<24, _>(checksum::finish([backend.header_sum, total, spread], high_bytes));
    out.set::<26, _>(backend.addresses[0] | u64::from(spread) << 16);
    Some(())
}

#[inline(always)]
pub fn wrap_in_ipv6(
    frame: impl Outgoing,
    backend: &Backend,
    tunnel: Tunnel,
    inner: Inner,
) -> Option<()> {
    const LABEL: u32 = 0xf_ffff;
    frame.make_room(tunnel, Family::V6)?;
    let out = frame.bytes().at::<{ ETHERNET + 40 + 10 }>(0)?;
    let class = inner.write_header(out.part::<{ ETHERNET + 40 }, 10>(), tunnel);
    let fixed = u32::from_le_bytes([0, 0, tunnel.protocol(inner.family), Backend::HOP_LIMIT]);
    let length = inner.length.wrapping_add(tunnel.header_length());

    write_macs(out.part::<0, 12>(), &backend.exit);
    out.set::<12, _>(Family::V6.ether_type());
    out.set::<14, _>((6 << 28 | u32::from(class) << 20 | inner.entropy & LABEL).to_be());
    out.set::<18, _>(fixed | u32::from(length.to_be()));
    out.set::<22, _>(backend.addresses[0]);
    out.set::<30, _>(backend.addresses[1] | u64::from(inner.spread(backend)) << 48);
    out.set::<38, _>(backend.addresses[2]);
    out.set::<46, _>(backend.addresses[3]);
    Some(())
}

impl Inner {
    #[inline(always)]
    pub fn new(family: Family, length: u32, hash: u64) -> Self {
        Self { family, length: length as u16, entropy: (hash >> 24) as u32 }
    }

    /// The last bits of the outer source.
    #[inline(always)]
    fn spread(self, backend: &Backend) -> u16 {
        self.entropy as u16 & backend.spread
    }

    /// Writes the tunnel's own header, and returns the DSCP and ECN of the packet after it.
    #[inline(always)]
    fn write_header(self, out: Bytes<10>, tunnel: Tunnel) -> u8 {
        const DYNAMIC_PORTS: u16 = 0xc000;
        let start = match tunnel {
            Tunnel::Ipip => out.part::<0, 2>(),
            Tunnel::Gre => {
                out.set::<0, _>(u32::from(self.family.ether_type()) << 16);
                out.part::<4, 2>()
            }
            Tunnel::Gue => {
                let port = (self.entropy >> 10) as u16 | DYNAMIC_PORTS;
                out.set::<0, _>(u32::from(port.to_be()) | u32::from(GUE_PORT.to_be()) << 16);
                out.set::<4, _>(u32::from(self.length.wrapping_add(8).to_be()));
                out.part::<8, 2>()
            }
        };
        match self.family {
            Family::V4 => start.get::<1, _>(),
            Family::V6 => (u16::from_be(start.get::<0, _>()) >> 4) as u8,
        }
    }
}

/// The sum of the frame's IP packet.
#[inline(always)]
fn sum_of(frame: impl Outgoing, inner: Inner) -> u32 {
    sum_by_headers(frame, inner).unwrap_or_else(|| frame.sum(ETHERNET as u32, inner.length.into()))
}

/// A segment with a right checksum sums to the opposite of its pseudo-header, and an IPv4 header to
/// nothing, so the payload need not be read. With a wrong one, the packet is lost either way.
#[inline(always)]
fn sum_by_headers(frame: impl Outgoing, inner: Inner) -> Option<u32> {
    let header = inner.family.header_length();
    let payload = inner.length.wrapping_sub(header).to_be();
    let (protocol, sum) = match inner.family {
        Family::V4 => {
            let (protocol, [from, to]) = frame.plain_ipv4()?;
            (protocol, Sum::default().without(from.0[0]).without(to.0[0]))
        }
        // The addresses are in both.
        Family::V6 => {
            let start: [u32; 2] = frame.words(ETHERNET as u32)?;
            ((start[1] >> 16) as u8, Sum::default().with_all(&start))
        }
    };
    let [_, udp] = frame.words(ETHERNET as u32 + u32::from(header))?;
    let is_covered =
        protocol == TCP || (protocol == UDP && udp as u16 == payload && udp >> 16 != 0);
    is_covered.then(|| sum.without(u32::from(payload) | u32::from(protocol) << 24).partial().into())
}

//! Rewrites a packet for its backend: a client's in XDP, and a check's in tc.

use lb_common::{
    flow::{Address, Family},
    headers::Wire,
    image::{Backend, Exit, Route},
    tunnel::Tunnel,
};

use crate::{
    bytes::Bytes,
    tunnel::{self, Inner},
};

/// An IP packet after an Ethernet header.
pub trait Outgoing: Wire {
    /// Those that can be reached directly, which include the headers.
    fn bytes(self) -> Bytes<0>;
    /// For a tunnel's headers before the IP packet. The Ethernet header may be lost.
    fn make_room(self, tunnel: Tunnel, outer: Family) -> Option<()>;
    /// The protocol and both addresses, unless it has options or is a fragment.
    fn plain_ipv4(self) -> Option<(u8, [Address; 2])>;
    /// The Internet checksum's sum of these bytes.
    fn sum(self, start: u32, length: u32) -> u32;
}

/// `length` is the client's IP packet's, and `hash` is its flow's. On `None` it is unchanged.
#[inline(always)]
pub fn rewrite(
    frame: impl Outgoing,
    backend: &Backend,
    family: Family,
    length: u32,
    hash: u64,
) -> Option<()> {
    if backend.route.has_header() {
        return tunnel::wrap_with_header(frame, backend, Inner::new(family, length, hash));
    }
    rewrite_simply(frame, backend, family, length, hash)
}

/// The same for a route that has no [header](Route::has_header).
#[inline(always)]
pub fn rewrite_simply(
    frame: impl Outgoing,
    backend: &Backend,
    family: Family,
    length: u32,
    hash: u64,
) -> Option<()> {
    let inner = Inner::new(family, length, hash);
    if backend.route == Route::through(Tunnel::Ipip, Family::V4) {
        tunnel::wrap_in_ipv4(frame, backend, Tunnel::Ipip, inner)
    } else if backend.route == Route::through(Tunnel::Ipip, Family::V6) {
        tunnel::wrap_in_ipv6(frame, backend, Tunnel::Ipip, inner)
    } else {
        let macs = frame.bytes().at(0).filter(|macs| !is_addressed_to(*macs, &backend.exit))?;
        write_macs(macs, &backend.exit);
        Some(())
    }
}

#[inline(always)]
pub fn is_addressed_to(macs: Bytes<12>, exit: &Exit) -> bool {
    (macs.get::<0, u64>() ^ exit.macs_head) << 16 == 0
}

#[inline(always)]
pub fn write_macs(macs: Bytes<12>, exit: &Exit) {
    macs.set::<0, _>(exit.macs_head);
    macs.set::<8, _>(exit.macs_tail);
}

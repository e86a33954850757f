//! What NAT needs in the image: addresses and ports to send from, and the way back to clients.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};

use super::{Backend, Exit, Image};
use crate::{
    flow::{Address, Family},
    hash::scale,
    repeat::unknown,
};

/// Values in a row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct List {
    pub offset: u64,
    pub count: u32,
}

impl List {
    #[inline(always)]
    fn get<'a, T: Pod>(&self, image: &'a impl Image, index: u32) -> Option<&'a T> {
        if index >= self.count {
            return None;
        }
        image.at(self.offset.wrapping_add(u64::from(index) * size_of::<T>() as u64))
    }

    /// The value that the top half of `hash` picks.
    #[inline(always)]
    pub fn draw<'a, T: Pod>(&self, image: &'a impl Image, hash: u64) -> Option<&'a T> {
        self.get(image, scale(hash, self.count))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NatDirectory {
    /// The source ports, each a `u16`, that neither the host nor a service may use.
    pub ports: List,
    /// For IPv4 and for IPv6: [`ReturnRoute`] entries that cover all addresses, in order.
    pub routes: [List; 2],
    /// Nonzero if several lanes translate, so that none may fill the table.
    pub is_shared: u32,
}

/// A backend's side of its flows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct NatTarget {
    pub address: Address,
    /// Each a [`Source`]. With none, the client's address stays.
    pub sources: List,
    /// With 0, the port stays.
    pub port: u16,
    pub is_ipv6: u16,
}

impl NatTarget {
    #[inline(always)]
    pub fn of(backend: &Backend) -> &Self {
        bytemuck::must_cast_ref(&backend.addresses)
    }

    #[inline(always)]
    pub fn family(&self) -> Family {
        if self.is_ipv6 == 0 { Family::V4 } else { Family::V6 }
    }
}

/// An address, and the bits of it that may vary.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Source {
    pub network: Address,
    pub spread: Address,
}

/// The way to a range of addresses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ReturnRoute {
    /// As [`Address::numeric`] has them.
    pub first: [u64; 2],
    pub last: [u64; 2],
    pub exit: Exit,
    /// 0 if only the kernel knows the way, or can find it out.
    pub mtu: u32,
    /// Nonzero for `source` addresses that the host does not hold, and would route back out.
    pub is_source: u32,
    pub reserved: u64,
}

const _: () = assert!(size_of::<ReturnRoute>() == 64);

impl NatDirectory {
    /// The route to `address`, and its index. Tries `guess` before it searches.
    #[inline(always)]
    pub fn route<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
        guess: u32,
    ) -> Option<(u32, &'a ReturnRoute)> {
        let routes = if family == Family::V4 { &self.routes[0] } else { &self.routes[1] };
        let [high, low] = address.numeric(family);
        if let Some(route) = routes.get::<ReturnRoute>(image, guess)
            && (route.first[0], route.first[1]) <= (high, low)
            && (high, low) <= (route.last[0], route.last[1])
        {
            return Some((guess, route));
        }
        let (mut first, mut count) = (0_u32, routes.count);
        for _ in 0..black_box(u32::BITS) {
            if count <= 1 {
                break;
            }
            let half = count / 2;
            let middle = routes.get::<ReturnRoute>(image, first.wrapping_add(half))?;
            first = unknown(first.wrapping_add(half & at_most(middle.first, [high, low])));
            count = unknown(count - half);
        }
        Some((first, routes.get(image, first)?))
    }
}

/// All ones if `a <= b`, and otherwise 0. A branch would multiply the verifier's paths.
#[inline(always)]
fn at_most(a: [u64; 2], b: [u64; 2]) -> u32 {
    // The top bit of this is the borrow out of `b - a`, and 0 or 1 of it goes on.
    let borrow = |a: u64, b: u64, carried: u64| {
        black_box(!b & a | !(a ^ b) & b.wrapping_sub(a).wrapping_sub(carried)) >> 63
    };
    (borrow(a[0], b[0], borrow(a[1], b[1], 0)) as u32).wrapping_sub(1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn at_most_agrees_with_comparing() {
        let halves = [0, 1, (1 << 63) - 1, 1 << 63, u64::MAX - 1, u64::MAX];
        let numbers = || halves.into_iter().flat_map(|high| halves.map(|low| [high, low]));
        for (a, b) in numbers().flat_map(|a| numbers().map(move |b| (a, b))) {
            assert_eq!(super::at_most(a, b), if a <= b { u32::MAX } else { 0 }, "{a:?} {b:?}");
        }
    }
}

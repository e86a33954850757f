//! What NAT needs in the image: addresses and ports to send from, and the way back to clients.

use bytemuck::{Pod, Zeroable};

use super::{Backend, Exit, Image, List, Span, Tag};
use crate::flow::{Address, Family};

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
    pub span: Span,
    pub exit: Exit,
    pub tag: Tag,
    /// 0 if only the kernel knows the way, or can find it out.
    pub mtu: u16,
    pub reserved: [u32; 3],
}

const _: () = assert!(size_of::<ReturnRoute>() == 64);

impl AsRef<Span> for ReturnRoute {
    #[inline(always)]
    fn as_ref(&self) -> &Span {
        &self.span
    }
}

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
        self.routes_of(family).find(image, address.numeric(family), guess)
    }

    /// The route at `index`, if it is the one to `address`.
    #[inline(always)]
    pub fn route_if_at<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
        index: u32,
    ) -> Option<&'a ReturnRoute> {
        self.routes_of(family).get_if_holder(image, address.numeric(family), index)
    }

    #[inline(always)]
    fn routes_of(&self, family: Family) -> &List {
        if family == Family::V4 { &self.routes[0] } else { &self.routes[1] }
    }
}

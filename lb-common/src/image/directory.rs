//! Finds a packet's service with a perfect hash: two reads, however many services there are.

use bytemuck::{Pod, Zeroable};

use super::{Image, Lane, LinkDirectory, NatDirectory, PerfectHash};
use crate::{
    flow::{Address, Family, Flow},
    hash::AddressHash,
    hints::usually,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Directory {
    /// Hashes a client and its ports to a slot. Derived from the seed.
    pub slot_hash: AddressHash,
    /// Of [`Listen`] entries.
    pub listens: PerfectHash,
    pub links: LinkDirectory,
    pub nat: NatDirectory,
    /// Nonzero if packets [mark](crate::marks) the entries that they write.
    pub is_synced: u64,
    /// Where the controller keeps what it needs to adopt this image. No packet reads it.
    pub manifest: u64,
    pub manifest_length: u64,
}

/// Family, protocol and port, which sort in that order. No key is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct ListenKey(pub u32);

impl ListenKey {
    #[inline(always)]
    pub fn port(family: Family, protocol: u8, port: u16) -> Self {
        Self((family as u32) << 24 | u32::from(protocol) << 16 | u32::from(port))
    }

    /// The key of an address's [`AddressInfo`].
    #[inline(always)]
    pub fn address(family: Family) -> Self {
        Self(1 << 30 | (family as u32) << 24)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Listen {
    pub address: Address,
    pub key: ListenKey,
    /// The end of a range.
    pub last: ListenKey,
    /// Under [`ListenKey::address`], an [`AddressInfo`].
    pub lane: Lane,
}

const _: () = assert!(size_of::<Listen>() == 64);

/// What is known of a service address as a whole.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct AddressInfo {
    /// The offset of its port ranges: [`Listen`] entries, sorted.
    pub ranges: u64,
    pub range_count: u32,
    /// Nonzero if the host holds the address too, and so may want its other traffic.
    pub host_holds: u32,
    pub reserved: [u64; 3],
}

impl Directory {
    /// The lane that listens on exactly this port.
    #[inline(always)]
    pub fn lane<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
        key: ListenKey,
    ) -> Option<&'a Lane> {
        let listen: &Listen = self.listens.candidate(image, address, family, key.0)?;
        usually(listen.key == key)?;
        usually(listen.address.is(address, family)).map(|()| &listen.lane)
    }

    #[inline(always)]
    pub fn range_lane<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
        key: ListenKey,
    ) -> Option<&'a Lane> {
        self.address(image, address, family)?.lane(image, key)
    }

    /// The lane that listens on this port, alone or in a range.
    #[inline(always)]
    pub fn any_lane<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
        key: ListenKey,
    ) -> Option<&'a Lane> {
        match self.lane(image, address, family, key) {
            None => self.range_lane(image, address, family, key),
            lane => lane,
        }
    }

    /// The lane that a client's flow goes to.
    #[inline(always)]
    pub fn lane_of<'a>(
        &self,
        image: &'a impl Image,
        flow: &Flow,
        protocol: u8,
    ) -> Option<&'a Lane> {
        let key = ListenKey::port(flow.family, protocol, flow.ports.service());
        self.any_lane(image, &flow.service, flow.family, key)
    }

    /// `None` if this is no service address.
    #[inline(always)]
    pub fn address<'a>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
    ) -> Option<&'a AddressInfo> {
        self.lane(image, address, family, ListenKey::address(family)).map(bytemuck::must_cast_ref)
    }
}

impl AddressInfo {
    /// Halvings that suffice for the most listen entries that a file may have.
    const SEARCH_STEPS: usize = 14;

    /// The lane whose range holds `key`.
    #[inline(always)]
    pub fn lane<'a>(&self, image: &'a impl Image, key: ListenKey) -> Option<&'a Lane> {
        let (mut first, mut count) = (0, self.range_count);
        for _ in 0..Self::SEARCH_STEPS {
            if count <= 1 {
                break;
            }
            let half = count / 2;
            let middle = listen_at(image, self.ranges, first + half)?.key;
            // All ones if `middle <= key`. A branch here would cost the verifier 2^14 paths.
            let upper = (middle.0.wrapping_sub(key.0).wrapping_sub(1) as i32 >> 31) as u32;
            first += half & core::hint::black_box(upper);
            count -= half;
        }
        let range = listen_at(image, self.ranges, first)?;
        (count != 0 && range.key <= key && key <= range.last).then_some(&range.lane)
    }
}

#[inline(always)]
fn listen_at(image: &impl Image, base: u64, index: u32) -> Option<&Listen> {
    image.at(base.wrapping_add(u64::from(index) * size_of::<Listen>() as u64))
}

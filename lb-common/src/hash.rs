//! The three hashes that a packet may need. Each is a sum of `(key + word) * (key + word)`
//! products, whose top 32 bits collide for two given inputs only by chance of the keys.
//! The products do not wait for each other, so IPv6 costs little more than IPv4.

use bytemuck::{Pod, Zeroable};

use crate::flow::{Address, Family, Flow};

pub(crate) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The keys of one product.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
struct Pair([u64; 2]);

impl Pair {
    #[inline(always)]
    fn times(&self, a: u32, b: u32) -> u64 {
        self.0[0].wrapping_add(a.into()).wrapping_mul(self.0[1].wrapping_add(b.into()))
    }
}

/// Breaks up the even steps that a sum of products keeps between neighbouring inputs.
#[inline(always)]
pub fn mix(value: u64) -> u64 {
    (value ^ value >> 32).wrapping_mul(GOLDEN_RATIO)
}

/// Hashes one address and one word: a client and its ports, or a service address and its port.
///
/// Balancers of different releases choose the same backends only while this stays as it is.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct AddressHash([Pair; 3]);

impl AddressHash {
    #[inline(always)]
    pub fn of(&self, address: &Address, family: Family, word: u32) -> u64 {
        mix(self.unmixed(address, family, word))
    }

    /// Good enough where keys can be drawn again until they suit the inputs.
    #[inline(always)]
    pub fn unmixed(&self, address: &Address, family: Family, word: u32) -> u64 {
        let [a, b, c, d] = address.0;
        let sum = self.0[0].times(a, word);
        match family {
            Family::V4 => sum,
            Family::V6 => {
                sum.wrapping_add(self.0[1].times(b, c)).wrapping_add(self.0[2].times(d, 0))
            }
        }
    }
}

/// Hashes a whole flow with a secret of the host, twice over, to place it in the flow table.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FlowHash {
    place: [Pair; 5],
    tag: [Pair; 5],
}

impl FlowHash {
    /// Returns 32 bits to choose a cell, and 32 independent ones to tell flows apart there.
    #[inline(always)]
    pub fn of(&self, flow: &Flow, lane: u32) -> (u32, u32) {
        let place = mix(Self::sum(&self.place, flow, lane));
        ((place >> 32) as u32, (Self::sum(&self.tag, flow, lane) >> 32) as u32)
    }

    #[inline(always)]
    fn sum(keys: &[Pair; 5], flow: &Flow, lane: u32) -> u64 {
        let (client, service) = (flow.client.0, flow.service.0);
        let sum =
            keys[0].times(client[0], flow.ports.0).wrapping_add(keys[1].times(service[0], lane));
        match flow.family {
            Family::V4 => sum,
            Family::V6 => sum
                .wrapping_add(keys[2].times(client[1], service[1]))
                .wrapping_add(keys[3].times(client[2], service[2]))
                .wrapping_add(keys[4].times(client[3], service[3])),
        }
    }
}

/// Maps a hash evenly onto `0..size` with a multiplication in place of a division.
#[inline(always)]
pub fn scale(hash: u64, size: u32) -> u32 {
    (((hash >> 32) * u64::from(size)) >> 32) as u32
}

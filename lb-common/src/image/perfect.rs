//! A table in which a key has one place to be: at most two reads, however many keys there are.

use bytemuck::{Pod, Zeroable};

use super::Image;
use crate::{
    flow::{Address, Family},
    hash::AddressHash,
};

/// A key is an address, or something of that size, and one more word.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct PerfectHash {
    pub hash: AddressHash,
    /// The offset of the entries.
    pub entries: u64,
    /// The offset of one `u16` for each group of keys, which moves the group to free entries.
    pub displacements: u64,
    /// Entries and groups, less one. With one group there is no displacement.
    pub entry_mask: u32,
    pub group_mask: u32,
}

impl PerfectHash {
    /// A key's group, and its entry before displacement.
    #[inline(always)]
    pub fn group_and_entry(&self, address: &Address, family: Family, word: u32) -> (u32, u32) {
        let hash = self.hash.unmixed(address, family, word);
        ((hash >> 32) as u32 & self.group_mask, (hash >> 48) as u32 & self.entry_mask)
    }

    /// The only entry that may have this key.
    #[inline(always)]
    pub fn candidate<'a, T: Pod>(
        &self,
        image: &'a impl Image,
        address: &Address,
        family: Family,
        word: u32,
    ) -> Option<&'a T> {
        let (group, mut entry) = self.group_and_entry(address, family, word);
        if self.group_mask != 0 {
            let at = self.displacements.wrapping_add(u64::from(group) * 2);
            entry ^= u32::from(*image.at::<u16>(at)?);
        }
        image.at(self.entries.wrapping_add(u64::from(entry) * size_of::<T>() as u64))
    }
}

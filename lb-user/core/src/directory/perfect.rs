//! Builds a [`PerfectHash`] ("hash and displace").

use std::cmp::Reverse;

use bytemuck::{Pod, Zeroable};
use lb_common::{
    flow::{Address, Family},
    image::{Line, PerfectHash},
};

use super::{put, slice_mut};
use crate::table::hash_keys;

pub type Key = (Address, Family, u32);

#[derive(Clone)]
pub struct Placement {
    /// With only its hash and masks set.
    table: PerfectHash,
    displacements: Vec<u16>,
    /// Each key's entry.
    entries: Vec<u32>,
}

impl Placement {
    /// Up to this many keys get a table so sparse that packets need not read a displacement.
    const FEW: usize = 64;

    /// No two keys may be equal.
    pub fn find(keys: &[Key]) -> Self {
        let (entries, groups) = match keys.len() {
            few @ ..=Self::FEW => ((few * few / 4).max(2 * few), 1),
            many => (2 * many, many / 2),
        };
        // Either shape suits more than one hash in ten.
        let attempts = (0..).map(|attempt| PerfectHash {
            hash: hash_keys(attempt),
            entry_mask: entries.next_power_of_two() as u32 - 1,
            group_mask: groups.next_power_of_two() as u32 - 1,
            ..PerfectHash::zeroed()
        });
        attempts.filter_map(|table| Self::with(table, keys)).next().expect("endless")
    }

    fn with(table: PerfectHash, keys: &[Key]) -> Option<Self> {
        let mut groups = vec![Vec::new(); table.group_mask as usize + 1];
        for (index, (address, family, word)) in keys.iter().enumerate() {
            let (group, entry) = table.group_and_entry(address, *family, *word);
            let group = &mut groups[group as usize];
            if group.iter().any(|&(_, other)| other == entry) {
                return None;
            }
            group.push((index, entry));
        }

        let mut displacements = vec![0; groups.len()];
        let mut entries = vec![0; keys.len()];
        let mut taken = vec![false; table.entry_mask as usize + 1];
        let mut largest_first: Vec<_> = groups.iter().zip(&mut displacements).collect();
        largest_first.sort_by_key(|(group, _)| Reverse(group.len()));
        for (group, displacement) in largest_first {
            let fits = |by: &u32| group.iter().all(|(_, entry)| !taken[(entry ^ by) as usize]);
            let by = (0..=table.entry_mask).find(fits)?;
            *displacement = by as u16;
            for &(index, entry) in group {
                entries[index] = entry ^ by;
                taken[(entry ^ by) as usize] = true;
            }
        }
        Some(Self { table, displacements, entries })
    }

    fn entry_count(&self) -> usize {
        self.table.entry_mask as usize + 1
    }

    /// With entries of type `T`, in whole cache lines.
    pub fn size<T>(&self) -> u64 {
        let size = self.entry_count() * size_of::<T>() + size_of_val(&*self.displacements);
        (size as u64).next_multiple_of(Line::SIZE)
    }

    /// Writes [`Placement::size`] bytes from `start`. `values` are in the order of the keys.
    pub fn write<T: Pod>(
        &self,
        bytes: &mut [u8],
        start: u64,
        values: impl IntoIterator<Item = T>,
    ) -> PerfectHash {
        let table: &mut [T] = slice_mut(bytes, start, self.entry_count());
        table.fill(T::zeroed());
        self.entries.iter().zip(values).for_each(|(entry, value)| table[*entry as usize] = value);
        let displacements = start + size_of_val(table) as u64;
        put(bytes, displacements, &self.displacements);
        PerfectHash { entries: start, displacements, ..self.table }
    }
}

//! `table = redraw(fill(backends, weights, seed), availability)`.
//!
//! Both are pure, so balancers agree without talking, whatever the order of their files or
//! their history. Releases agree too: the golden vectors in `tests` must never change.

mod cycle;
mod fills;
mod maglev;
mod owners;
mod quota;
mod redraw;
mod ring;
#[cfg(test)]
mod tests;

use bytemuck::Pod;
pub use cycle::cycle;
pub use fills::Fills;
pub(crate) use fills::Recipe;
use lb_common::hash::AddressHash;
pub use maglev::fill;
pub use owners::Owners;
pub use redraw::{Portion, redraw};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::Seed;

/// A backend as the fill sees it.
#[derive(Clone, Copy, Debug)]
pub struct Share<'a> {
    pub identity: &'a str,
    pub weight: u16,
}

/// The hash that takes a flow to a slot.
pub fn slot_hash(seed: Seed) -> AddressHash {
    hash_keys(seed.0)
}

/// Expands `seed` into the keys of a hash.
pub(crate) fn hash_keys<T: Pod>(seed: u64) -> T {
    let mut keys = T::zeroed();
    for (index, word) in (0_u64..).zip(bytemuck::bytes_of_mut(&mut keys).chunks_exact_mut(8)) {
        word.copy_from_slice(&xxh3_64_with_seed(&index.to_le_bytes(), seed).to_le_bytes());
    }
    keys
}

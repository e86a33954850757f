//! Maglev's fill (Eisenbud et al., NSDI 2016), with each backend stopping at its quota.

use lb_common::image::Number;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Share, quota::quotas};
use crate::config::Seed;

/// A backend's walk through all slots, in an order that depends on its identity alone.
struct Walk {
    next: u32,
    step: u32,
    quota: u32,
    number: Number,
}

/// Gives each of `size` slots to a backend, numbered from 1 in the order of `backends`.
/// `size` must be prime, and at least the number of backends with a weight.
pub fn fill(backends: &[Share], size: u32, seed: Seed) -> Vec<Number> {
    let mut weighted: Vec<_> = (1..).zip(backends).filter(|(_, b)| b.weight > 0).collect();
    weighted.sort_unstable_by_key(|(_, backend)| backend.identity);
    let weights: Vec<u32> = weighted.iter().map(|(_, backend)| backend.weight.into()).collect();

    let mut walks: Vec<Walk> = (weighted.iter().zip(quotas(&weights, size)))
        .map(|(&(number, backend), quota)| {
            let hash = xxh3_128_with_seed(backend.identity.as_bytes(), seed.0);
            let next = (hash as u64 % u64::from(size)) as u32;
            let step = ((hash >> 64) as u64 % u64::from(size - 1)) as u32 + 1;
            Walk { next, step, quota, number: Number(number) }
        })
        .collect();

    let mut table = vec![Number::NONE; size as usize];
    while !walks.is_empty() {
        walks.retain_mut(|walk| {
            while table[walk.next as usize] != Number::NONE {
                let ahead = walk.next + walk.step;
                walk.next = ahead.min(ahead.wrapping_sub(size));
            }
            table[walk.next as usize] = walk.number;
            walk.quota -= 1;
            walk.quota > 0
        });
    }
    table
}

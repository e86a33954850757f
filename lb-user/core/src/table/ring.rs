//! Consistent hashing (Karger et al., STOC 1997) on a ring of as many places as there are slots.
//! A slot belongs to the first virtual node from it on.
//!
//! Where nodes share a place, the earliest has it, with each backend's nodes arriving at the rate
//! of its weight. Nothing of this depends on the other backends, so a change to one moves only
//! its own slots. It also lets the fill stop once every place is taken, whatever the weights.

use lb_common::{
    hash::{mix, scale},
    image::Number,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Share;
use crate::config::Seed;

/// For each unit of weight. With this many, a backend's share is within about 3 % of its due.
const NODES: u64 = 1000;
/// The bits of an arrival time below one node of weight 1.
const FINENESS: u32 = 32;

pub(super) fn fill(backends: &[Share], size: u32, seed: Seed) -> Vec<Number> {
    let total: u64 = backends.iter().map(|backend| u64::from(backend.weight)).sum();
    let keys: Vec<_> =
        backends.iter().map(|it| xxh3_64_with_seed(it.identity.as_bytes(), seed.0)).collect();
    // When each place was taken, with the backend's key to break ties, and by which.
    let mut places = vec![(u64::MAX, u64::MAX, Number::NONE); size as usize];
    let (mut placed, mut empty) = (vec![0_u64; backends.len()], size);
    // A round brings about as many nodes as there are places.
    let (round, end) = ((u64::from(size) << FINENESS).div_ceil(total.max(1)), NODES << FINENESS);
    let mut until = 0;
    while empty > 0 && until < end {
        until = (until + round).min(end);
        for (index, backend) in backends.iter().enumerate().filter(|(_, it)| it.weight > 0) {
            let (key, number) = (keys[index], Number(index as u16 + 1));
            loop {
                let hash = mix(mix(key.wrapping_add(placed[index])));
                let time =
                    (placed[index] << FINENESS | mix(hash) >> 32) / u64::from(backend.weight);
                if time >= until {
                    break;
                }
                let place = &mut places[scale(hash, size) as usize];
                empty -= u32::from(place.2 == Number::NONE);
                *place = (*place).min((time, key, number));
                placed[index] += 1;
            }
        }
    }
    let owners: Vec<_> = places.into_iter().map(|(.., owner)| owner).collect();
    super::redraw::onwards(&owners, |owner| *owner != Number::NONE)
}

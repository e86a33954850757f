//! How many slots each backend gets.

use std::cmp::Reverse;

/// Splits `size` slots in proportion to `weights`, which must be positive and no more than
/// `size` in number. Each gets at least one. Ties go to the earlier weight.
pub(super) fn quotas(weights: &[u32], size: u32) -> Vec<u32> {
    let weight = |index: usize| u64::from(weights[index]);
    let mut quotas = vec![1; weights.len()];
    let mut slots = u64::from(size);
    let mut total: u64 = weights.iter().copied().map(u64::from).sum();

    // Those whose share is under one slot take one, lightest first, and leave less for the rest.
    let mut rest: Vec<usize> = (0..weights.len()).collect();
    rest.sort_by_key(|&index| Reverse(weights[index]));
    while let Some(lightest) = rest.pop_if(|index| weight(*index) * slots < total) {
        slots -= 1;
        total -= weight(lightest);
    }

    // The rest share by largest remainder.
    let mut left_over = slots;
    for &index in &rest {
        quotas[index] = (weight(index) * slots / total) as u32;
        left_over -= u64::from(quotas[index]);
    }
    rest.sort_by_key(|&index| (Reverse(weight(index) * slots % total), index));
    for &index in rest.iter().take(left_over as usize) {
        quotas[index] += 1;
    }
    quotas
}

//! Backends in turn, for `round-robin` and `modulo`.

use std::collections::BTreeMap;

use lb_common::image::Number;

use super::quota::quotas;

/// The shortest sequence that has each backend in proportion to its weight, or one of `longest`
/// that comes nearest. Each recurs at even intervals, and equal weights go in the order given.
pub fn cycle(backends: &[(Number, u32)], longest: u32) -> Vec<Number> {
    let weighted = || backends.iter().filter(|(_, weight)| *weight > 0);
    let unit = weighted().fold(0, |unit, (_, weight)| gcd(unit, *weight));
    let mut turns: Vec<u32> = weighted().map(|(_, weight)| weight / unit).collect();
    if turns.iter().copied().map(u64::from).sum::<u64>() > longest.into() {
        turns = quotas(&turns, longest.max(turns.len() as u32));
    }
    // Equals are spaced as one. Each by itself, they would all fall on the same moments.
    let mut equals = BTreeMap::<u32, Vec<Number>>::new();
    weighted()
        .zip(turns)
        .for_each(|((number, _), turns)| equals.entry(turns).or_default().push(*number));

    let mut moments = Vec::new();
    for (turns, numbers) in equals.iter().rev() {
        let count = u64::from(*turns) * numbers.len() as u64;
        let times = (0..count).map(|nth| ((2 * nth + 1) << 40) / count);
        moments.extend(times.zip(numbers.iter().copied().cycle()));
    }
    moments.sort_by_key(|(time, _)| *time);
    moments.into_iter().map(|(_, number)| number).collect()
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}

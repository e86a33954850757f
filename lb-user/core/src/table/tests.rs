use lb_common::{
    flow::{Family, Ports},
    hash::scale,
    image::Number,
};
use proptest::{prelude::*, test_runner::RngSeed};
use xxhash_rust::xxh3::xxh3_64;

use super::*;

const SIZE: u32 = 65_537;

type Pool = Vec<(String, u16)>;

fn pool(weights: impl IntoIterator<Item = u16>) -> Pool {
    (1..)
        .zip(weights)
        .map(|(n, weight)| (format!("10.0.{}.{}", n / 256, n % 256), weight))
        .collect()
}

fn filled(pool: &Pool, size: u32) -> Vec<Number> {
    let shares: Vec<_> =
        pool.iter().map(|(identity, weight)| Share { identity, weight: *weight }).collect();
    fill(&shares, size, Seed::DEFAULT)
}

fn owners(pool: &Pool, size: u32) -> Vec<&str> {
    filled(pool, size).iter().map(|owner| pool[owner.index() - 1].0.as_str()).collect()
}

/// By number, so the first count is of slots without a backend.
fn counts(table: &[Number], backends: usize) -> Vec<u32> {
    let mut counts = vec![0; backends + 1];
    table.iter().for_each(|owner| counts[owner.index()] += 1);
    counts
}

fn weights(range: std::ops::RangeInclusive<u16>) -> impl Strategy<Value = Vec<u16>> {
    prop::collection::vec(range, 1..40)
}

fn sizes() -> impl Strategy<Value = u32> {
    prop::sample::select(vec![41, 251, 4099, SIZE])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn shares_are_right_to_one_slot(weights in weights(0..=1000)) {
        let total: f64 = weights.iter().copied().map(f64::from).sum();
        prop_assume!(total > 0.0);
        let counts = counts(&filled(&pool(weights.clone()), SIZE), weights.len());
        prop_assert_eq!(counts[0], 0);
        for (weight, count) in weights.into_iter().zip(&counts[1..]) {
            let exact = f64::from(weight) / total * f64::from(SIZE);
            prop_assert!((f64::from(*count) - exact).abs() < 1.0, "{count} slots for {exact}");
        }
    }

    #[test]
    fn any_weight_gets_a_slot(
        weights in prop::collection::vec(prop_oneof![1..3_u16, 60_000..=u16::MAX], 1..=41),
        size in sizes(),
    ) {
        let counts = counts(&filled(&pool(weights.clone()), size), weights.len());
        prop_assert_eq!(counts[0], 0);
        prop_assert!(counts[1..].iter().all(|&count| count > 0), "{counts:?}");
    }

    #[test]
    fn order_does_not_matter(
        (first, second) in weights(1..=9).prop_map(pool).prop_flat_map(|p| (Just(p.clone()), Just(p).prop_shuffle())),
        size in sizes(),
    ) {
        prop_assert!(owners(&first, size) == owners(&second, size));
    }

    #[test]
    fn proportional_weights_give_one_table(weights in weights(1..=655), by in 2..=100_u16, size in sizes()) {
        let scaled = pool(weights.iter().map(|weight| weight * by));
        prop_assert!(filled(&pool(weights), size) == filled(&scaled, size));
    }

    #[test]
    fn a_redraw_moves_only_the_slots_of_those_that_leave(
        backends in prop::collection::vec((1..=20_u16, any::<bool>()), 2..40),
        size in sizes(),
    ) {
        let filled = filled(&pool(backends.iter().map(|b| b.0)), size);
        let mut available: Vec<bool> = [false].into_iter().chain(backends.iter().map(|b| b.1)).collect();
        (available[1], available[2]) = (true, true);
        let before = redraw_for(&filled, &available);
        available[1] = false;
        let after = redraw_for(&filled, &available);
        for ((first, before), after) in filled.iter().zip(before).zip(after) {
            prop_assert!(available[after.index()]);
            prop_assert!(after == *first || !available[first.index()]);
            prop_assert!(after == before || before == Number(1));
        }
    }
}

#[test]
fn a_redraw_shares_by_weight_however_few_are_left() {
    for all in [4_u16, 100, 1000] {
        let filled = filled(&pool((1..=all).map(|n| if n == 1 { 3 } else { 1 })), SIZE);
        let available: Vec<bool> = (0..=all).map(|n| n == 1 || n == 2).collect();
        let counts = counts(&redraw_for(&filled, &available), all.into());
        let share = f64::from(counts[1]) / f64::from(SIZE);
        assert_eq!(counts[1] + counts[2], SIZE);
        assert!((share - 0.75).abs() < 0.05, "{share} of {all}");
    }
}

#[test]
fn without_backends_no_slot_has_one() {
    assert_eq!(filled(&pool([0, 0]), 7), [Number::NONE; 7]);
    assert_eq!(redraw_for(&filled(&pool([1, 1]), 7), &[false; 3]), [Number::NONE; 7]);
}

#[test]
fn a_removal_moves_few_other_slots() {
    let all = pool([1; 100]);
    let fewer = all[1..].to_vec();
    let pairs = owners(&all, SIZE).into_iter().zip(owners(&fewer, SIZE));
    let moved = pairs.filter(|(before, after)| before != after && *before != all[0].0).count();
    assert!(moved < SIZE as usize / 100, "{moved} slots moved");
}

fn slot_of(seed: Seed, client: std::net::IpAddr, port: u16) -> u32 {
    scale(slot_hash(seed).of(&client.into(), Family::of(client), Ports::new(port, 80).0), SIZE)
}

#[test]
fn neighbouring_clients_spread_evenly() {
    type Client = fn(u32) -> (std::net::IpAddr, u16);
    let patterns: [Client; 5] = [
        |n| ([10, 0, 0, 1].into(), n as u16),
        |n| (std::net::Ipv4Addr::from(0x0a00_0000 + n).into(), 40_000),
        |n| (std::net::Ipv4Addr::from(n << 16).into(), 53),
        |n| (std::net::Ipv6Addr::from(0x2001 << 112 | u128::from(n)).into(), 40_000),
        |n| (std::net::Ipv6Addr::from(0x2001 << 112 | u128::from(n) << 64 | 1).into(), 40_000),
    ];
    for (index, pattern) in patterns.into_iter().enumerate() {
        let mut bins = [0.0_f64; 256];
        for (client, port) in (0..65_536).map(pattern) {
            bins[slot_of(Seed::DEFAULT, client, port) as usize % 256] += 1.0;
        }
        let chi_square: f64 = bins.iter().map(|bin| (bin - 256.0).powi(2) / 256.0).sum();
        // Chance exceeds this once in ten thousand times, with 255 degrees of freedom.
        assert!(chi_square < 348.0, "pattern {index}: {chi_square}");
    }
}

/// Releases side by side choose the same backends only while these hold.
#[test]
fn golden_vectors() {
    let secret = Seed::from_secret(b"correct horse");
    let slots = [
        (Seed::DEFAULT, "198.51.100.7", 40_000),
        (Seed::DEFAULT, "198.51.100.7", 40_001),
        (Seed::DEFAULT, "2001:db8:1:2:3:4:5:6", 1024),
        (secret, "198.51.100.7", 40_000),
    ];
    let slots = slots.map(|(seed, client, port)| slot_of(seed, client.parse().unwrap(), port));
    let numbers = |table: &[Number]| table.iter().map(|owner| owner.0).collect::<Vec<_>>();
    let digest = |table: &[Number]| xxh3_64(bytemuck::cast_slice(table));
    let small = filled(&pool([1, 2, 3]), 13);
    let large = filled(&pool((0..100).map(|n| n % 7)), SIZE);
    let available = |up: fn(u16) -> bool| (0..=100).map(|n| n > 0 && up(n)).collect::<Vec<_>>();

    assert_eq!(slots, [46363, 24859, 64478, 13700]);
    assert_eq!(numbers(&small), [2, 1, 2, 1, 2, 3, 2, 3, 3, 3, 3, 3, 3]);
    let without_third = redraw_for(&small, &[false, true, true, false]);
    assert_eq!(numbers(&without_third), [2, 1, 2, 1, 2, 1, 2, 2, 2, 2, 2, 2, 2]);
    assert_eq!(digest(&large), 0x5c7c_8259_5d36_8388);
    assert_eq!(digest(&redraw_for(&large, &available(|n| n % 10 != 0))), 0x185b_970e_939c_555f);
    assert_eq!(digest(&redraw_for(&large, &available(|n| n < 4))), 0xae76_6295_0026_b38c);
}

fn redraw_for(filled: &[Number], available: &[bool]) -> Vec<Number> {
    redraw(filled, &available.iter().copied().map(Portion::from).collect::<Vec<_>>())
}

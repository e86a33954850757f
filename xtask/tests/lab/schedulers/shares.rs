//! The schedulers that share out new flows by weight alone, or nearly.

use std::{thread, time::Duration};

use super::*;
use crate::support::cpus;

direct_and_nat!(
    round_robin_is_exact_across_cpus_and_at_low_rates,
    round_robin_interleaves,
    round_robin_takes_lone_datagrams_in_turn,
    random_passes_a_chi_square_test,
    two_choices_stay_closer_than_chance,
);

fn round_robin_is_exact_across_cpus_and_at_low_rates(forward: &str) -> Result<()> {
    let rig = Rig::start(config(forward, "round-robin", &[5, 2, 3]))?;
    let allowed = cpus::allowed()?;
    for transport in [Transport::Tcp, Transport::Udp] {
        let open = |nth: usize| {
            cpus::move_to(allowed[nth / 3 % allowed.len()])?;
            thread::sleep(Duration::from_millis(if nth < 20 { 25 } else { 0 }));
            Conversation::open(transport, Family::BOTH[nth % 2], 0)
        };
        let opened: Vec<_> = rig.lab.client.enter(|| (0..100).map(open).collect())?;
        let order = backends(&opened);
        assert!(order.windows(10).all(|cycle| counts(cycle) == [5, 2, 3]), "{order:?}");
    }
    Ok(())
}

fn round_robin_interleaves(forward: &str) -> Result<()> {
    let rig = Rig::start(config(forward, "round-robin", &[4, 1, 1, 1, 1]))?;
    let order = backends(&rig.open(Transport::Tcp, 40)?);
    assert_eq!(counts(&order), [20, 5, 5, 5, 5]);
    assert!(order.windows(3).all(|three| three != [1; 3]), "{order:?}");
    Ok(())
}

/// Also those that take the slow path, and so pass the program twice.
fn round_robin_takes_lone_datagrams_in_turn(forward: &str) -> Result<()> {
    let lone = config(forward, "round-robin", &[1, 1]).set("idle_timeout", "{ udp = '0s' }");
    let rig = Rig::start(lone)?;
    let client = keys::Client::new(&rig)?;
    for length in [8, 4000] {
        let order: Vec<_> = (0..10).map(|_| client.ask(&vec![7; length])).collect::<Result<_>>()?;
        assert_eq!(order, [1, 2].repeat(5), "{length} bytes");
    }
    Ok(())
}

fn random_passes_a_chi_square_test(forward: &str) -> Result<()> {
    /// With two degrees of freedom, chance exceeds this once in a million times.
    const CRITICAL: f64 = 27.63;
    let rig = Rig::start(config(forward, "random", &[5, 2, 3]))?;
    let order = backends(&rig.open(Transport::Tcp, 3000)?);
    let deviation = |(seen, due): (usize, f64)| (seen as f64 - due).powi(2) / due;
    let chi_square: f64 =
        counts::<3>(&order).into_iter().zip([1500.0, 600.0, 900.0]).map(deviation).sum();
    assert!(chi_square < CRITICAL, "{:?}", counts::<3>(&order));
    assert!(order.windows(10).any(|cycle| counts(cycle) != [5, 2, 3]), "they take turns");
    Ok(())
}

/// A newcomer with half of the weight wins whenever it is drawn: three times in four.
fn two_choices_stay_closer_than_chance(forward: &str) -> Result<()> {
    let mut rig = Rig::start(config(forward, "two-choices", &[1, 3, 4]).without(3))?;
    let held = rig.open(Transport::Tcp, 800)?;
    let [light, _] = counts(&backends(&held));
    assert!(light.abs_diff(200) <= 12, "{light} of 800");
    rig.reload(|config| config.weigh(3, 4))?;
    let [.., newcomer] = counts::<3>(&backends(&rig.open(Transport::Tcp, 600)?));
    assert!(newcomer.abs_diff(450) < 55, "{newcomer} of 600");
    Ok(())
}

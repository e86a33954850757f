//! The tables that each fill gives, and what health, backups and slow start make of them.

use std::net::IpAddr;

use lb_core::{
    state::{Condition, Migration, Scope},
    table::Portion,
};

use crate::rig::Rig;

pub fn backend(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

/// Each of `backends` is the last number of an address, and any further keys.
pub fn file(backends: &[(u8, &str)], keys: &str) -> String {
    let entry =
        |(number, keys): &(u8, &str)| format!("{{ address = '{}', {keys} }},", backend(*number));
    format!(
        "max_flows = 8\n[service.web]\nlisten = '192.0.2.1:80'\nforward = 'ipip'\n\
         backends = [{}]\n{keys}",
        backends.iter().map(entry).collect::<String>()
    )
}

/// Each slot's backend.
fn owners(rig: &Rig) -> Vec<IpAddr> {
    rig.state().table.iter().map(|number| rig.state().member(number).unwrap().address).collect()
}

/// In percent, of the backends from 1 on.
#[track_caller]
fn assert_shares(rig: &Rig, expected: &[f64], tolerance: f64) {
    let owners = owners(rig);
    let share = |n| {
        100.0 * owners.iter().filter(|it| **it == backend(n)).count() as f64 / owners.len() as f64
    };
    let shares: Vec<_> = (1..=expected.len() as u8).map(share).collect();
    let is_near = |(share, due): (&f64, &f64)| (share - due).abs() <= tolerance.min(*due);
    assert!(shares.iter().zip(expected).all(is_near), "{shares:?}, not {expected:?}");
}

#[track_caller]
fn assert_only_slots_of(changed: u8, before: &[IpAddr], after: &[IpAddr]) {
    let moved: Vec<_> = before.iter().zip(after).filter(|(from, to)| from != to).collect();
    assert!(
        !moved.is_empty()
            && moved.iter().all(|(from, to)| [**from, **to].contains(&backend(changed)))
    );
}

#[test]
fn a_ring_moves_only_the_changed_backends_slots_at_any_weights() {
    for scale in [1, 30, 20_000] {
        let weights = [1, 2, 3].map(|weight| format!("weight = {}", weight * scale));
        let mut backends = vec![(1, &*weights[0]), (2, &weights[1]), (3, &weights[2])];
        let mut rig = Rig::new(&file(&backends, "scheduler = 'ring'"));
        assert_shares(&rig, &[16.7, 33.3, 50.0], 2.0);
        for (changed, edit) in [(4, Some(&weights[1])), (2, Some(&weights[0])), (1, None)] {
            let before = owners(&rig);
            backends.retain(|(number, _)| *number != changed);
            backends.splice(0..0, edit.map(|weight| (changed, &**weight)));
            rig.reload(&file(&backends, "scheduler = 'ring'"));
            assert_only_slots_of(changed, &before, &owners(&rig));
        }
    }
}

#[test]
fn a_backend_too_light_for_a_place_on_the_ring_still_takes_over() {
    let mut rig =
        Rig::new(&file(&[(1, "weight = 65535"), (2, "")], "scheduler = 'ring'\ntable_size = 7"));
    rig.set_down(backend(1), true);
    assert_eq!(owners(&rig), [backend(2); 7]);
}

#[test]
fn modulo_goes_round_in_the_order_of_the_names() {
    let rig = Rig::new(&file(&[(3, ""), (1, ""), (2, "")], "scheduler = 'modulo'"));
    assert!(owners(&rig).iter().enumerate().all(|(slot, it)| *it == backend(1 + (slot % 3) as u8)));
    let weights = [(1, "weight = 30001"), (2, "weight = 10000")];
    assert_shares(&Rig::new(&file(&weights, "scheduler = 'modulo'")), &[75.0, 25.0], 0.01);
}

#[test]
fn fills_are_the_same_in_every_release() {
    let backends = [(1, ""), (2, "weight = 3"), (3, "weight = 2"), (4, "backup = true")];
    let digest = |scheduler| {
        let mut rig = Rig::new(&file(&backends, &format!("scheduler = '{scheduler}'\nmin_up = 3")));
        let whole = xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&rig.state().table.to_vec()));
        rig.set_down(backend(1), true);
        [whole, xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(&rig.state().table.to_vec()))]
    };
    assert_eq!(
        [digest("ring"), digest("modulo")],
        [[10174393924867464145, 5171484158832884306], [8969542730689870273, 13429500545684686795]]
    );
}

#[test]
fn backups_join_below_min_up_and_all_are_tried_below_that() {
    for scheduler in ["maglev", "ring", "modulo"] {
        let backends =
            [(1, ""), (2, ""), (3, ""), (4, "backup = true"), (5, "backup = true, weight = 2")];
        let keys = format!("scheduler = '{scheduler}'\nmin_up = 2");
        let mut rig = Rig::new(&file(&backends, &keys));
        assert_eq!(owners(&rig), owners(&Rig::new(&file(&backends[..3], &keys))));
        for (down, shares, is_down) in [
            (1, [0.0, 50.0, 50.0, 0.0, 0.0], false),
            (2, [0.0, 0.0, 25.0, 25.0, 50.0], false),
            (5, [0.0, 0.0, 50.0, 50.0, 0.0], false),
            (3, [16.7, 16.7, 16.7, 16.7, 33.3], true),
        ] {
            rig.set_down(backend(down), true);
            assert_shares(&rig, &shares, 2.0);
            assert_eq!(rig.balancer.services()[0].is_down, is_down);
        }
    }
}

#[test]
fn a_slow_start_only_ever_takes_slots_and_outlasts_a_restart() {
    let text = |count| file(&[(1, ""), (2, ""), (3, "")][..count], "slow_start = '62s'");
    let mut rig = Rig::new(&text(2));
    assert_shares(&rig, &[50.0, 50.0], 0.01);
    rig.reload(&text(3));
    for returns in [false, true] {
        if returns {
            rig.set_down(backend(3), true);
            rig.set_down(backend(3), false);
        }
        assert_shares(&rig, &[49.2, 49.2, 1.5], 0.5);
        for (seconds, share) in [(14, 11.1), (16, 20.0), (32, 33.3)] {
            let before = owners(&rig);
            rig.restart(&text(3));
            rig.wait(seconds);
            assert_shares(&rig, &[50.0 - share / 2.0, 50.0 - share / 2.0, share], 0.7);
            assert!(before.iter().zip(owners(&rig)).all(|(a, b)| *a == b || b == backend(3)));
        }
    }
}

const SLOTS: &str = "scheduler = 'slots'";

#[test]
fn a_dead_shards_range_goes_whole_to_its_own_backup() {
    let mut rig = Rig::new(&file(
        &[(3, ""), (1, ""), (2, ""), (4, "backup = true, slots = '5461-10922'")],
        SLOTS,
    ));
    let ranges =
        |a, b, c| [vec![backend(a); 5461], vec![backend(b); 5462], vec![backend(c); 5461]].concat();
    assert_eq!(owners(&rig), ranges(3, 1, 2));
    rig.set_down(backend(1), true);
    assert_eq!(owners(&rig), ranges(3, 4, 2));
    rig.set_down(backend(3), true);
    assert_shares(&rig, &[0.0, 50.0, 0.0, 50.0], 2.0);
    assert_eq!(owners(&rig)[5461..], ranges(3, 4, 2)[5461..]);
    assert!(
        rig.try_reload(&file(&[(1, "")], ""), false).unwrap_err().to_string().contains("slots")
    );
}

#[test]
fn a_plan_has_the_smallest_migration_and_none_once_it_is_pasted() {
    let plan = |rig: &Rig, backends: &[(u8, &str)]| {
        rig.plan(&file(backends, SLOTS)).services.pop()?.migration
    };
    let mut rig = Rig::new(&file(&[(1, ""), (2, ""), (3, "")], SLOTS));
    for (numbers, fewest) in
        [(&[1, 2, 3, 4][..], 4096), (&[1, 3, 4], 4096), (&[5, 6, 1, 3, 4], 6553)]
    {
        let Migration { moved_slots, backends, .. } =
            plan(&rig, &numbers.iter().map(|n| (*n, "")).collect::<Vec<_>>()).unwrap();
        let keys: Vec<_> = backends.iter().map(|it| format!("slots = '{}'", it.slots)).collect();
        let pasted: Vec<_> = numbers.iter().zip(&keys).map(|(n, keys)| (*n, &**keys)).collect();
        assert!(plan(&rig, &pasted).is_none());

        let before = owners(&rig);
        rig.reload(&file(&pasted, SLOTS));
        let moved = before.iter().zip(owners(&rig)).filter(|(from, to)| *from != to).count();
        assert_eq!((moved, moved_slots), (fewest, fewest));
        let count = |n: &u8| owners(&rig).iter().filter(|it| **it == backend(*n)).count();
        assert!(numbers.iter().all(|n| count(n).abs_diff(16384 / numbers.len()) <= 1));
    }
}

#[test]
fn reported_load_moves_only_its_backends_slots() {
    let mut rig = Rig::new(&file(&[(1, ""), (2, ""), (3, "")], ""));
    for (reported, shares) in [(16, [20.0, 40.0, 40.0]), (0, [0.0, 50.0, 50.0]), (32, [33.3; 3])] {
        let before = owners(&rig);
        rig.world.reported.insert(backend(1), Portion(reported));
        rig.step(Scope::All);
        rig.wait(60);
        assert_shares(&rig, &shares, 1.0);
        assert_only_slots_of(1, &before, &owners(&rig));
        let member = rig.member(backend(1)).unwrap();
        assert_eq!(member.condition == Condition::Draining, reported == 0);
        assert!(!member.is_cut(lb_core::config::Protocol::Tcp));
    }
}

#[test]
fn a_dead_shards_backup_serves_it_even_below_min_up() {
    let backends = [
        (1, "slots = '0-8191'"),
        (2, "slots = '8192-16383'"),
        (3, "slots = '0-8191', backup = true"),
    ];
    let mut rig = Rig::new(&file(&backends, "scheduler = 'slots'\nmin_up = 2"));
    rig.set_down(backend(1), true);
    rig.set_down(backend(2), true);
    assert_shares(&rig, &[0.0, 50.0, 50.0], 0.0);
}

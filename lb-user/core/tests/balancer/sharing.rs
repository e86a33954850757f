//! Services with the same backends share their slots and records, and nothing else.

use std::net::IpAddr;

use fastrand::Rng;
use lb_common::{
    flow::Segment,
    image::{Lane, Number},
};
use lb_core::config::Protocol;

use crate::rig::{Rig, Tuple};

/// Each pool is the last bytes of its backends' addresses. No flow is recorded.
fn file(pools: &[Vec<u8>]) -> String {
    let service = |(nth, pool): (usize, &Vec<u8>)| {
        let backends = Vec::from_iter(pool.iter().map(|host| format!("10.0.0.{host}")));
        format!(
            "[service.s{nth}]\nlisten = '192.0.2.{}:53/udp'\nforward = 'ipip'\ntable_size = 31\n\
             idle_timeout = {{ udp = '0s' }}\nbackends = {backends:?}\n",
            nth + 1
        )
    };
    "max_flows = 8\n".to_owned() + &pools.iter().enumerate().map(service).collect::<String>()
}

fn to(service: usize, port: u16) -> Tuple {
    let service = ([192, 0, 2, service as u8 + 1], 53).into();
    Tuple { client: ([198, 51, 100, 1], port).into(), service, protocol: Protocol::Udp }
}

#[test]
fn equal_pools_are_stored_once() {
    let rig = Rig::new(&file(&[vec![1, 2, 3], vec![4, 5], vec![1, 2, 3]]));
    let [first, other, same] = [0, 1, 2].map(|service| {
        let lane = rig.lane(to(service, 1)).unwrap();
        [lane.slots.offset(), lane.records.offset()]
    });
    assert_eq!(first, same);
    assert!(first[0] != other[0] && first[1] != other[1]);
}

#[test]
fn slots_of_every_width_read_back() {
    for backends in [1, 2, 3, 4, 15, 16, 255, 256] {
        let pool = Vec::from_iter(
            (0..backends).map(|nth| format!("10.0.{}.{}", nth / 200, nth % 200 + 1)),
        );
        let rig = Rig::new(&format!(
            "[service.s]\nlisten = '192.0.2.1:53/udp'\nforward = 'ipip'\ntable_size = 1031\nbackends = {pool:?}"
        ));
        let (lane, image) = (rig.lane(to(0, 1)).unwrap(), rig.image());
        let owners = (0..lane.size).map(|slot| lane.owner(&image, slot).unwrap());
        assert!(owners.eq(rig.state().table.iter()), "{backends} backends");
    }
}

/// Without UDP, and with these weights.
fn weighted(weights: &[u16], table_size: u32) -> String {
    let backend = |(nth, weight): (usize, &u16)| {
        format!("{{ address = '10.0.{}.{}', weight = {weight} }},", nth / 200, nth % 200 + 1)
    };
    format!(
        "[service.s]\nlisten = '192.0.2.1:53'\nforward = 'ipip'\ntable_size = {table_size}\nbackends = [{}]",
        String::from_iter(weights.iter().enumerate().map(backend))
    )
}

fn tcp_lane(rig: &Rig) -> Lane {
    rig.lane(Tuple { protocol: Protocol::Tcp, ..to(0, 1) }).unwrap()
}

#[test]
fn moving_slots_of_every_width_read_back() {
    let (mut random, mut shifts) = (Rng::with_seed(2), Vec::new());
    for (backends, size) in [(2, 31), (3, 31), (10, 1031), (100, 1031), (2000, 262_147)] {
        let mut weights = || Vec::from_iter((0..backends).map(|_| random.u16(1..10).pow(3)));
        let mut rig = Rig::new(&weighted(&weights(), size));
        let before = rig.state().table.clone();
        rig.reload(&weighted(&weights(), size));
        let (lane, image) = (tcp_lane(&rig), rig.image());
        let slots = (0..size).map(|slot| lane.slot(&image, slot).unwrap());
        let read = slots.map(|slot| (slot.previous(), slot.current()));
        assert!(read.eq(before.iter().zip(rig.state().table.iter())), "{backends} backends");
        shifts.push(lane.slot_shift);
    }
    assert_eq!(shifts, [1, 2, 3, 4, 5]);
}

#[test]
fn a_drain_does_not_widen_a_table() {
    let mut rig = Rig::new(&weighted(&[1; 100], 65537));
    rig.set_drained([10, 0, 0, 1].into(), true);
    assert!(!rig.is_settled());
    assert_eq!(tcp_lane(&rig).slot_shift, 3);
}

#[test]
fn through_any_reloads_each_service_reaches_and_counts_its_own_backends() {
    let mut random = Rng::with_seed(1);
    let (mut pools, mut odd_columns) = (vec![vec![1]; 5], 0);
    let mut rig = Rig::new(&file(&pools));
    for _ in 0..200 {
        let first = random.u8(1..3);
        pools[random.usize(..5)] = (first..first + random.u8(1..4)).collect();
        rig.reload(&file(&pools));
        rig.wait(1);
        for (nth, (pool, service)) in pools.iter().zip(rig.balancer.services()).enumerate() {
            let send = |port| rig.send(to(nth, port), Segment::Datagram).unwrap();
            let mut reached = Vec::from_iter((0..100).map(send));
            reached.sort();
            reached.dedup();
            assert!(
                reached.iter().copied().eq(pool.iter().map(|it| IpAddr::from([10, 0, 0, *it])))
            );

            let (lane, image) = (rig.lane(to(nth, 1)).unwrap(), rig.image());
            let check = |number: Number, counter| {
                let record = lane.backend(&image, number).unwrap();
                assert_eq!(lane.counters.backend(record.column_at(number)), counter);
                assert_eq!(lane.counters.backend(record.column), counter);
                u32::from(record.has_odd_column)
            };
            odd_columns +=
                service.state.members().map(|(n, it)| check(n, it.counter())).sum::<u32>();
        }
    }
    assert!(odd_columns > 0);
}

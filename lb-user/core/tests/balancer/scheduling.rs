//! Where new flows go, by the code that the XDP program runs.

use std::{collections::BTreeMap, net::IpAddr, ops::Range};

use lb_common::flow::Segment::{self, Close, Data, Datagram, Syn};
use lb_core::config::Protocol;

use crate::rig::{Rig, Tuple};

fn backend(nth: usize) -> IpAddr {
    [10, 0, (nth >> 8) as u8, nth as u8].into()
}

fn file(weights: &[u16], keys: &str) -> String {
    let entry = |(nth, weight)| format!("{{ address = '{}', weight = {weight} }},", backend(nth));
    format!(
        "max_flows = 1048576\n[service.web]\nlisten = ['192.0.2.1:80', '192.0.2.1:80/udp']\n\
         forward = 'ipip'\nbackends = [{}]\n{keys}",
        weights.iter().enumerate().map(entry).collect::<String>()
    )
}

fn tuple(client: u32, port: u16, segment: Segment) -> Tuple {
    let client = (std::net::Ipv4Addr::from(0x6440_0000 + client), port).into();
    let protocol = if segment == Datagram { Protocol::Udp } else { Protocol::Tcp };
    Tuple { client, service: ([192, 0, 2, 1], 80).into(), protocol }
}

/// The backend of one packet from each of these clients.
fn send(rig: &Rig, clients: Range<u32>, port: u16, segment: Segment) -> Vec<usize> {
    let nth = |client| match rig.send(tuple(client, port, segment), segment).unwrap() {
        IpAddr::V4(address) => usize::from(address.to_bits() as u16),
        IpAddr::V6(_) => unreachable!(),
    };
    clients.map(nth).collect()
}

fn open(rig: &Rig, clients: Range<u32>) -> Vec<usize> {
    let backends = send(rig, clients.clone(), 1, Syn);
    assert_eq!(send(rig, clients, 1, Data), backends);
    backends
}

fn counts(backends: &[usize]) -> Vec<u32> {
    let mut counts = BTreeMap::new();
    backends.iter().for_each(|nth| *counts.entry(nth).or_default() += 1);
    counts.into_values().collect()
}

fn loads(rig: &Rig, backends: usize) -> Vec<u32> {
    (0..backends).map(|nth| rig.connections(backend(nth))).collect()
}

#[test]
fn round_robin_is_exact_over_any_cycle_and_smooth() {
    let rig = Rig::new(&file(&[5, 2, 3], "scheduler = 'round-robin'"));
    assert!(open(&rig, 0..50).windows(10).all(|cycle| counts(cycle) == [5, 2, 3]));
    assert!(send(&rig, 0..50, 1, Datagram).windows(10).all(|cycle| counts(cycle) == [5, 2, 3]));

    let rig = Rig::new(&file(&[4, 1, 1, 1, 1], "scheduler = 'round-robin'"));
    assert_eq!(open(&rig, 0..9), [0, 1, 0, 2, 0, 3, 0, 4, 0]);
}

#[test]
fn a_repeated_syn_takes_no_turn() {
    let rig = Rig::new(&file(&[1, 1], "scheduler = 'round-robin'"));
    assert_eq!([0, 0, 1, 1, 2].map(|n| send(&rig, n..n + 1, 1, Syn)[0]), [0, 0, 1, 1, 0]);
}

#[test]
fn least_conn_keeps_a_thousand_level_for_their_weights() {
    let weights: Vec<u16> = (0..1000).map(|nth| 1 + nth % 3).collect();
    let rig = Rig::new(&file(&weights, "scheduler = 'least-conn'"));
    let total = 4 * u32::from(weights.iter().sum::<u16>());
    let level: Vec<u32> = weights.iter().map(|weight| 4 * u32::from(*weight)).collect();
    open(&rig, 0..total);
    assert_eq!(loads(&rig, 1000), level);

    let mut closed = send(&rig, 3000..3500, 1, Close);
    let mut refilled = open(&rig, total..total + 500);
    closed.sort();
    refilled.sort();
    assert_eq!(refilled, closed);
}

#[test]
fn a_newcomer_takes_all_until_it_is_level_and_no_more() {
    let mut rig = Rig::new(&file(&[1, 1], "scheduler = 'least-conn'"));
    open(&rig, 0..200);
    rig.reload(&file(&[1, 1, 1], "scheduler = 'least-conn'"));
    assert_eq!(send(&rig, 200..300, 1, Syn), [2; 100]);
    assert_eq!(counts(&send(&rig, 300..330, 1, Syn)), [10; 3]);
}

#[test]
fn least_conn_takes_turns_while_connections_do_not_overlap() {
    let rig = Rig::new(&file(&[1, 3], "scheduler = 'least-conn'"));
    let visit = |n| (open(&rig, n..n + 1)[0], send(&rig, n..n + 1, 1, Close)).0;
    assert_eq!(counts(&(0..40).map(visit).collect::<Vec<_>>()), [10, 30]);
}

#[test]
fn counts_return_to_zero() {
    let file = file(&[1, 1], "scheduler = 'least-conn'\nidle_timeout = '100s'");
    let mut rig = Rig::new(&file);
    open(&rig, 0..30);
    send(&rig, 30..40, 1, Syn);
    send(&rig, 0..10, 1, Datagram);
    assert_eq!(loads(&rig, 2), [25, 25]);
    for _ in 0..2 {
        send(&rig, 0..10, 1, Close);
    }
    assert_eq!(loads(&rig, 2), [20, 20], "closed");
    rig.restart(&file);
    rig.wait(11);
    assert_eq!(loads(&rig, 2), [15, 15], "never finished their handshake");
    rig.set_down(backend(0), true);
    rig.wait(11);
    assert_eq!(loads(&rig, 2), [0, 15], "cut");
    rig.wait(120);
    assert_eq!(loads(&rig, 2), [0, 0], "expired");
}

#[test]
fn connections_from_before_least_conn_count_once_they_speak() {
    let mut rig = Rig::new(&file(&[1], "track = 'always'"));
    open(&rig, 0..20);
    rig.reload(&file(&[1, 1], "scheduler = 'least-conn'"));
    send(&rig, 0..5, 1, Close);
    rig.wait(0);
    assert_eq!(loads(&rig, 2), [15, 0]);
}

#[test]
fn two_choices_stay_far_closer_than_chance() {
    let excess = |scheduler| {
        let rig = Rig::new(&file(&[[1, 3]; 25].concat(), &format!("scheduler = '{scheduler}'")));
        let counts = counts(&open(&rig, 0..40_000));
        counts.iter().zip([1, 3].iter().cycle()).map(|(count, weight)| count / weight - 300).max()
    };
    assert!(excess("two-choices") <= Some(103) && excess("random") > Some(115));
}

#[test]
fn udp_flows_from_before_a_scheduler_stay_where_they_are() {
    let mut rig = Rig::new(&file(&[1, 1, 1], ""));
    let before = send(&rig, 0..60, 1, Datagram);
    rig.reload(&file(&[1, 1, 1], "scheduler = 'round-robin'"));
    for _ in 0..3 {
        rig.wait(25);
        assert_eq!(send(&rig, 0..60, 1, Datagram), before);
    }
    assert_eq!(send(&rig, 60..66, 1, Datagram), [0, 1, 2, 0, 1, 2]);
}

#[test]
fn a_client_hashes_alike_on_any_port_protocol_and_balancer() {
    let [one, other] = [1, 2].map(|seed| Rig::seeded(&file(&[1; 9], "hash = 'client'"), seed));
    let backends = send(&one, 0..200, 1, Syn);
    assert_eq!(counts(&backends).len(), 9);
    assert_eq!(send(&other, 0..200, 2, Datagram), backends);
}

#[test]
fn a_sticky_client_keeps_its_backend_while_that_takes_new_flows() {
    for scheduler in ["maglev", "modulo", "round-robin", "random", "least-conn"] {
        let keys = format!("scheduler = '{scheduler}'\nsticky = '1m'");
        let mut rig = Rig::new(&file(&[1, 1], &keys));
        let first = open(&rig, 0..100);
        rig.reload(&file(&[1, 1, 50], &keys));
        rig.wait(50);
        assert_eq!(send(&rig, 0..100, 2, Datagram), first, "{scheduler}");
        // An open connection renews it too.
        for _ in 0..3 {
            rig.wait(50);
            send(&rig, 0..100, 1, Data);
        }
        assert_eq!(send(&rig, 0..100, 3, Syn), first, "{scheduler}");

        rig.set_drained(backend(0), true);
        let second = send(&rig, 0..100, 4, Syn);
        assert!(
            first.iter().zip(&second).all(|(a, b)| (*a == 1 && *b == 1) || (*a == 0 && *b != 0))
        );
        rig.wait(70);
        assert!(
            send(&rig, 0..100, 5, Syn).iter().filter(|nth| **nth == 2).count() > 85,
            "{scheduler}"
        );
    }
}

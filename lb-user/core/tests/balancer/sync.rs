//! Each rule of `[sync]` that the model of several balancers leaves out.

use std::net::IpAddr;

use fastrand::Rng;
use lb_common::{
    counters::DropReason,
    flow::{Segment, flags::*},
};
use lb_core::config::Protocol;

use crate::{
    fleet::{Fleet, SYNC},
    history::{SECOND, backend, new_tuple},
    nat::{View, client, segment},
    rig::{Rig, Tuple},
};

fn file(backends: &str, keys: &str) -> String {
    format!(
        "[service.web]\nlisten = ['192.0.2.1:80', '[2001:db8::1]:80']\nforward = 'ipip'\ntable_size = 31\n\
         idle_timeout = '40s'\nbackends = [{backends}]\n{keys}"
    )
}

const THREE: &str = "'10.0.0.1', '10.0.0.2', '10.0.0.3'";

fn fleet(max_flows: u32, file: &str) -> Fleet {
    Fleet::of(2, &format!("max_flows = {max_flows}\n{file}"))
}

fn tuples(count: u32) -> Vec<Tuple> {
    let mut random = Rng::with_seed(7);
    (1..=count).map(|number| new_tuple(number, Protocol::Tcp, &mut random)).collect()
}

fn send_all(rig: &Rig, tuples: &[Tuple], segment: Segment) -> Vec<Option<IpAddr>> {
    tuples.iter().map(|tuple| rig.send(*tuple, segment)).collect()
}

fn drain_everywhere(fleet: &mut Fleet, number: u8) {
    fleet.hosts.values_mut().for_each(|host| host.rig.set_drained(backend(number), true));
    fleet.agree();
}

fn wait(fleet: &mut Fleet, seconds: u64) {
    for _ in 0..seconds {
        fleet.pass(SECOND);
        fleet.flush();
    }
}

#[test]
fn a_settled_pair_sends_only_its_pulse_and_marks_nothing() {
    let mut fleet = fleet(1024, &file(THREE, ""));
    let before = fleet.bytes;
    send_all(fleet.rig(0), &tuples(1000), Segment::Syn);
    assert!(fleet.rig(0).world.marks.iter().flatten().all(|word| word.load() == 0));
    wait(&mut fleet, 10);
    assert!(fleet.bytes - before < 10 * 2 * 16, "{} bytes", fleet.bytes - before);
}

#[test]
fn without_sync_no_packet_marks_its_entry() {
    let rig = Rig::new(&format!("max_flows = 1024\n{}", file(THREE, "track = 'always'")));
    send_all(&rig, &tuples(100), Segment::Syn);
    assert!(rig.world.marks.iter().flatten().all(|word| word.load() == 0));
}

#[test]
fn an_entry_made_by_a_syn_wins_over_one_made_by_a_packet_that_outran_it() {
    let (mut fleet, tuples) = (fleet(1024, &file(THREE, "")), tuples(60));
    drain_everywhere(&mut fleet, 1);
    let opened = send_all(fleet.rig(0), &tuples, Segment::Syn);
    fleet.pass(1);
    assert_ne!(send_all(fleet.rig(1), &tuples, Segment::Data), opened);
    fleet.links().into_iter().for_each(|link| fleet.send(link, usize::MAX));
    fleet.agree();
    for id in 0..2 {
        assert_eq!(send_all(fleet.rig(id), &tuples, Segment::Data), opened);
    }
}

#[test]
fn a_record_that_fails_at_one_balancer_prolongs_the_move_at_all() {
    let (mut fleet, tuples) = (fleet(8, &file(THREE, "")), tuples(200));
    let opened = send_all(fleet.rig(0), &tuples, Segment::Syn);
    drain_everywhere(&mut fleet, 1);
    for _ in 0..3 {
        wait(&mut fleet, 30);
        send_all(fleet.rig(0), &tuples, Segment::Data);
    }
    assert_ne!(fleet.rig(0).world.failed_records.get(), 0);
    assert_eq!(send_all(fleet.rig(1), &tuples, Segment::Data), opened);

    // The two do not keep each other's clocks from running out.
    wait(&mut fleet, 50);
    for host in fleet.hosts.values() {
        let state = host.rig.state();
        assert_eq!(state.lanes[0].moving(&state.table).count(), 0);
    }
}

#[test]
fn a_sticky_client_keeps_its_backend_at_the_other_balancer() {
    let mut fleet = fleet(1024, &file(THREE, "scheduler = 'random'\nsticky = '5m'"));
    let mut tuples = tuples(40);
    let first = send_all(fleet.rig(0), &tuples, Segment::Syn);
    fleet.agree();
    tuples.iter_mut().for_each(|tuple| tuple.client.set_port(tuple.client.port() ^ 1));
    assert_eq!(send_all(fleet.rig(1), &tuples, Segment::Syn), first);
}

#[test]
fn least_conn_counts_the_peers_connections() {
    let mut fleet = fleet(1024, &file(THREE, "scheduler = 'least-conn'"));
    send_all(fleet.rig(0), &tuples(30), Segment::Syn);
    fleet.agree();
    fleet.rig(1).wait(0);
    assert_eq!([1, 2, 3].map(|number| fleet.rig(1).connections(backend(number))), [10; 3]);
}

#[test]
fn balancers_whose_slots_cannot_be_compared_record_everything() {
    let (mut fleet, tuples) = (fleet(1024, &file(THREE, "")), tuples(60));
    let other = file(THREE, "").replace("31", "7").replace("service.web", "service.renamed");
    fleet.add(2, Rig::seeded(&format!("{SYNC}\nmax_flows = 1024\n{other}"), 2));
    fleet.agree();
    let opened = send_all(fleet.rig(0), &tuples, Segment::Syn);
    fleet.agree();
    assert_eq!(send_all(fleet.rig(2), &tuples, Segment::Data), opened);
}

#[test]
fn a_peer_that_reads_nothing_for_a_while_is_told_of_each_flow_once() {
    let (mut fleet, tuples) = (fleet(1 << 16, &file(THREE, "track = 'always'")), tuples(3000));
    let opened = send_all(fleet.rig(0), &tuples, Segment::Syn);
    for _ in 0..10 {
        fleet.pass(5 * SECOND);
        send_all(fleet.rig(0), &tuples, Segment::Data);
        fleet.send((1, 0), 0);
    }
    fleet.agree();
    assert_eq!(fleet.hosts[&0].exchange.as_ref().unwrap().sent(), 3000);
    assert_eq!(send_all(fleet.rig(1), &tuples, Segment::Data), opened);
}

#[test]
fn a_start_waits_five_seconds_for_an_answer_and_a_minute_for_a_copy() {
    let mut fleet = fleet(1024, &file(THREE, ""));
    let ready_after = |fleet: &mut Fleet| {
        (1..100).find(|_| {
            fleet.pass(SECOND);
            let host = fleet.hosts.get_mut(&1).unwrap();
            host.follow_news();
            host.is_ready
        })
    };
    fleet.stop(1);
    fleet.start(1, true);
    assert_eq!(ready_after(&mut fleet), Some(5));
    fleet.start(1, true);
    fleet.connect();
    assert_eq!(ready_after(&mut fleet), Some(60));
}

fn nat_fleet(keys: &str) -> Fleet {
    fleet(
        1 << 14,
        &format!(
            "[service.web]\nlisten = '192.0.2.1:80'\nbackends = [{THREE}]\ntable_size = 7\n{keys}"
        ),
    )
}

fn view(fleet: &Fleet, id: u8) -> View<'_> {
    fleet.hosts[&id].nat.at(&fleet.hosts[&id].rig)
}

#[test]
fn nat_flows_pass_over_with_their_ports_their_renewals_and_their_ends() {
    for keys in ["forward = 'full-nat'\nsource = '10.0.0.200'", "forward = 'dnat'"] {
        let mut fleet = nat_fleet(keys);
        let flows = view(&fleet, 0).connect_all(0..200, 80);
        assert_eq!(flows.len(), 200);
        for _ in 0..3 {
            fleet.agree();
            fleet.pass(600 * SECOND);
            flows
                .iter()
                .for_each(|(outside, inside)| view(&fleet, 0).assert_connected(outside, inside));
        }
        let text = format!(
            "{SYNC}\nmax_flows = 16384\n[service.web]\nlisten = '192.0.2.1:80'\nbackends = '10.0.0.3'\n{keys}"
        );
        fleet.add(2, Rig::seeded(&text, 2));
        fleet.agree();
        assert!(fleet.hosts[&2].is_ready);
        for id in 1..3 {
            flows
                .iter()
                .for_each(|(outside, inside)| view(&fleet, id).assert_connected(outside, inside));
        }

        // The same clients connect again, through the other.
        for (outside, _) in &flows {
            view(&fleet, 0).request(outside, segment(RST, 101, 0)).unwrap();
        }
        fleet.agree();
        let again = view(&fleet, 1).connect_all(0..200, 80);
        assert_eq!(again.len(), 200);
        fleet.agree();
        again
            .iter()
            .for_each(|(outside, inside)| view(&fleet, 0).assert_connected(outside, inside));
    }
}

#[test]
fn nat_flows_stay_behind_if_they_have_a_balancers_own_address_or_no_answer() {
    let mut own = nat_fleet("forward = 'full-nat'");
    assert_eq!(view(&own, 0).connect_all(0..10, 80).len(), 10);
    let mut floating = nat_fleet("forward = 'full-nat'\nsource = '10.0.0.200'");
    view(&floating, 0).request(&client(0, 80), segment(SYN, 100, 0)).unwrap();
    for fleet in [&mut own, &mut floating] {
        fleet.agree();
        let followed = view(fleet, 1).request(&client(0, 80), segment(ACK, 101, 501));
        assert_eq!(followed.err(), Some(DropReason::NoFlow));
    }
}

//! The rules one at a time: what the model test allows, but does not demand.

use std::net::{IpAddr, Ipv4Addr};

use lb_common::flow::Segment::{self, Close, Data, Datagram, Syn};
use lb_core::{config::Protocol, state::Condition};

use crate::rig::{Rig, Tuple};

const A: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const B: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
const MINUTE: u64 = 60;

/// One bucket, and the default timeouts.
fn file(backends: &str, more: &str) -> String {
    format!(
        "max_flows = 8\n[service.web]\nlisten = ['192.0.2.1:80', '192.0.2.1:80/udp']\n\
         forward = 'ipip'\nbackends = [{backends}]\n{more}"
    )
}

fn tcp(port: u16) -> Tuple {
    let (client, service) = (([198, 51, 100, 1], port).into(), ([192, 0, 2, 1], 80).into());
    Tuple { client, service, protocol: Protocol::Tcp }
}

fn udp(port: u16) -> Tuple {
    Tuple { protocol: Protocol::Udp, ..tcp(port) }
}

/// Every slot has just begun to move from A, which was removed, to B.
fn moving(more: &str) -> Rig {
    let mut rig = Rig::new(&file("'10.0.0.1'", more));
    rig.reload(&file("'10.0.0.2'", more));
    rig
}

fn send_all(rig: &Rig, ports: std::ops::Range<u16>, segment: Segment) -> Vec<IpAddr> {
    ports.map(|port| rig.send(tcp(port), segment).unwrap()).collect()
}

#[test]
fn a_settled_slot_records_nothing() {
    let mut rig = Rig::new(&file("'10.0.0.1'", ""));
    assert_eq!(send_all(&rig, 0..3, Syn), [A; 3]);
    rig.wait(0);
    assert_eq!(rig.census.entries, 0);
}

#[test]
fn a_clock_starts_only_once_a_slow_reload_is_in_force() {
    let mut rig = moving("");
    // As if loading the program had taken this long.
    rig.world.now += 20 * MINUTE * u64::from(lb_core::simulate::HZ.0);
    rig.wait(14 * MINUTE);
    assert_eq!(rig.send(tcp(1), Data), Some(A));
    rig.wait(2 * MINUTE);
    assert_eq!(rig.send(tcp(2), Data), Some(B));
}

#[test]
fn so_does_that_of_a_drain_which_needs_a_larger_image() {
    let mut rig = Rig::new(&file("'10.0.0.1', '10.0.0.2'", ""));
    let before = send_all(&rig, 0..50, Data);
    let next = rig.drained(A, true).delayed(&rig.balancer, rig.world.moment());
    rig.commit(next);
    rig.world.now += 20 * MINUTE * u64::from(lb_core::simulate::HZ.0);
    rig.wait(14 * MINUTE);
    assert!(before.contains(&A));
    assert_eq!(send_all(&rig, 0..50, Data), before);
}

#[test]
fn each_kind_of_flood_leaves_a_quarter_for_the_other() {
    let rig = moving("");
    assert_eq!(send_all(&rig, 0..8, Syn), [B, B, B, B, B, B, A, A]);
    send_all(&rig, 10..13, Data);
    assert_eq!(rig.world.failed_records.get(), 2 + 1);

    let rig = moving("");
    send_all(&rig, 10..30, Data);
    assert_eq!(send_all(&rig, 0..3, Syn), [B, B, A]);
}

#[test]
fn in_a_flood_a_slot_that_is_not_moving_records_a_flow_from_its_ack() {
    const ALWAYS: &str = "track = 'always'";
    let mut rig = Rig::new(&file("'10.0.0.1'", ALWAYS));
    assert_eq!(send_all(&rig, 0..20, Syn), [A; 20]);
    send_all(&rig, 19..20, Data);
    rig.wait(0);
    assert_eq!((rig.census.entries, rig.world.failed_records.get()), (6 + 1, 0));

    rig.reload(&file("'10.0.0.2'", ALWAYS));
    assert_eq!(send_all(&rig, 18..20, Data), [A; 2]);
}

#[test]
fn only_a_weak_entry_gives_way_and_only_after_ten_seconds() {
    let mut rig = moving("");
    send_all(&rig, 0..6, Syn);
    send_all(&rig, 0..5, Data);
    send_all(&rig, 4..5, Close);
    rig.wait(10);
    assert_eq!(send_all(&rig, 10..11, Syn), [A]);
    rig.wait(1);
    assert_eq!(send_all(&rig, 11..14, Syn), [B, B, A]);
    assert_eq!(send_all(&rig, 0..4, Data), [B; 4]);
}

#[test]
fn a_half_closed_connection_keeps_its_entry_while_there_is_room() {
    let mut rig = moving("");
    rig.send(tcp(1), Syn);
    rig.send(tcp(1), Close);
    rig.wait(14 * MINUTE);
    assert_eq!(rig.send(tcp(1), Data), Some(B));
}

#[test]
fn a_failed_record_restarts_the_clock_unless_it_is_of_a_syn() {
    for (segment, after) in [(Data, A), (Syn, B)] {
        let mut rig = moving("");
        rig.wait(10 * MINUTE);
        send_all(&rig, 10..16, segment);
        rig.send(tcp(1), segment);
        rig.wait(6 * MINUTE);
        assert_eq!(rig.keeper(tcp(1)), Some(after));
    }
}

#[test]
fn a_removed_backend_stays_until_its_last_flow_has_gone() {
    let mut rig = moving("");
    for _ in 0..3 {
        assert_eq!(rig.send(tcp(1), Data), Some(A));
        rig.wait(14 * MINUTE);
    }
    assert_eq!(rig.member(A).unwrap().condition, Condition::Draining);
    assert_eq!(rig.state().lanes[0].unsettled().len(), 1);
    rig.wait(3 * MINUTE);
    assert!(rig.member(A).is_none() && rig.is_settled());
}

#[test]
fn a_drain_that_times_out_cuts_busy_flows() {
    let mut rig = moving("drain_timeout = '1m'");
    for _ in 0..3 {
        assert_eq!((rig.send(tcp(1), Data), rig.send(udp(1), Datagram)), (Some(A), Some(A)));
        rig.wait(20);
    }
    assert_eq!((rig.send(tcp(1), Data), rig.send(udp(1), Datagram)), (Some(B), Some(B)));
}

/// B has weight but is drained at first, so that all flows begin on A.
fn both_with_all_on_a() -> Rig {
    let mut rig = Rig::new(&file("'10.0.0.1', '10.0.0.2'", "drain_timeout = '0s'"));
    rig.set_drained(B, true);
    rig.set_drained(B, false);
    rig
}

#[test]
fn a_down_backend_loses_udp_at_once_and_tcp_after_the_grace() {
    let mut rig = both_with_all_on_a();
    rig.set_down(A, true);
    assert_eq!((rig.send(tcp(1), Data), rig.send(udp(1), Datagram)), (Some(A), Some(B)));
    rig.wait(9);
    assert_eq!(rig.send(tcp(1), Data), Some(A));
    rig.wait(1);
    assert_eq!(rig.send(tcp(1), Data), Some(B));
}

#[test]
fn with_all_down_traffic_is_spread_and_nobody_is_cut() {
    let mut rig = both_with_all_on_a();
    let table = rig.state().table.clone();
    rig.set_down(A, true);
    rig.set_down(B, true);
    rig.wait(MINUTE);
    assert!(rig.state().table == table);
    assert_eq!(send_all(&rig, 0..6, Data), [A; 6]);
}

#[test]
fn a_syn_is_a_new_connection_once_its_entry_is_closed_or_its_backend_takes_none() {
    let mut rig = Rig::new(&file("'10.0.0.1'", ""));
    rig.reload(&file("{ address = '10.0.0.1' }, { address = '10.0.0.2', weight = 65535 }", ""));
    assert_eq!(
        [Data, Syn, Close, Syn].map(|segment| rig.send(tcp(1), segment).unwrap()),
        [A, A, A, B]
    );
    assert_eq!(rig.send(tcp(2), Data), Some(A));
    rig.set_drained(A, true);
    assert_eq!([Syn, Data].map(|segment| rig.send(tcp(2), segment).unwrap()), [B, B]);
}

#[test]
fn udp_learns_until_its_clock_runs_out() {
    let mut rig = moving("");
    rig.wait(20);
    assert_eq!(rig.send(udp(1), Datagram), Some(A));
    rig.wait(12);
    assert_eq!([1, 2].map(|port| rig.send(udp(port), Datagram).unwrap()), [A, B]);
    assert_eq!(moving("idle_timeout = { udp = '0s' }").send(udp(1), Datagram), Some(B));
}

#[test]
fn a_new_table_size_needs_force() {
    let mut rig = Rig::new(&file("'10.0.0.1'", ""));
    let resized = file("'10.0.0.2'", "table_size = 251");
    let refusal = rig.try_reload(&resized, false).unwrap_err().to_string();
    assert!(refusal.contains("`table_size`") && refusal.contains("--force"), "{refusal}");
    rig.try_reload(&resized, true).unwrap();
    assert_eq!(rig.send(tcp(1), Data), Some(B));
}

#[test]
fn renaming_a_service_or_a_backend_keeps_flows_and_drains() {
    let mut rig = both_with_all_on_a();
    rig.set_drained(B, true);
    rig.reload(
        &file("{ address = '10.0.0.1', name = 'a' }, { address = '10.0.0.2', name = 'b' }", "")
            .replace("web", "www"),
    );
    assert_eq!(rig.balancer.drains()["www"], ["b".to_owned()].into());

    let mut rig = moving("");
    rig.send(tcp(1), Syn);
    rig.reload(&file("'10.0.0.2'", "").replace("web", "www"));
    assert_eq!(send_all(&rig, 1..3, Data), [B, A]);
}

#[test]
fn a_name_that_moves_to_another_address_leaves_its_flows_at_the_old_one() {
    let mut rig = Rig::new(&file("{ address = '10.0.0.1', name = 'a' }", ""));
    rig.reload(&file("{ address = '10.0.0.2', name = 'a' }", ""));
    assert_eq!((rig.send(tcp(1), Data), rig.send(tcp(2), Syn)), (Some(A), Some(B)));
}

#[test]
fn slots_are_read_alike_at_every_width() {
    let many = |count: u32| {
        let backends = (0..count).map(|n| format!("'{}',", Ipv4Addr::from(0x0a01_0000 + n)));
        file(&backends.collect::<String>(), "")
    };
    for count in [255, 256, 4096] {
        let mut rig = Rig::new(&many(count));
        let before = send_all(&rig, 0..60_000, Data);
        let distinct: std::collections::BTreeSet<_> = before.iter().collect();
        assert_eq!(distinct.len(), count as usize);
        rig.reload(&many(count - 1));
        assert!(send_all(&rig, 0..60_000, Data) == before);
    }
}

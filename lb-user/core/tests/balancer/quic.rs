//! Backends that QUIC's connection IDs name.

use std::net::IpAddr;

use lb_core::config::Protocol;

use crate::rig::{Rig, Tuple};

const SHORT: &[u8] = &[0x40];
const INITIAL: &[u8] = &[0xc0, 0, 0, 0, 1, 20];
const HANDSHAKE: &[u8] = &[0xe0, 0, 0, 0, 1, 20];

fn backend(id: u16) -> IpAddr {
    [10, 0, (id >> 8) as u8, id as u8].into()
}

fn file(length: usize, ids: impl Iterator<Item = u16>) -> String {
    let entry = |id| format!("{{ address = '{}', id = {id} }},", backend(id));
    format!(
        "[service.h3]\nlisten = '192.0.2.1:443/udp'\nforward = 'ipip'\n\
         quic_lb = {{ id_length = {length} }}\nbackends = [{}]",
        ids.map(entry).collect::<String>()
    )
}

fn named(rig: &Rig, header: &[u8], first: u8, length: usize, id: u16) -> Option<IpAddr> {
    let id = &u128::from(id).to_be_bytes()[16 - length..];
    let (client, service) = (([198, 51, 100, 1], 1).into(), ([192, 0, 2, 1], 443).into());
    let tuple = Tuple { client, service, protocol: Protocol::Udp };
    rig.named_by(tuple, &[header, &[first], id, &[0xa5; 20]].concat())
}

#[test]
fn each_id_of_any_length_leads_to_its_backend() {
    for (length, count) in [(1, 255), (2, 3), (3, 1000), (15, 70)] {
        let rig = Rig::new(&file(length, 1..=count));
        for header in [SHORT, INITIAL, HANDSHAKE] {
            for id in 1..=count {
                assert_eq!(named(&rig, header, 0x27, length, id), Some(backend(id)));
            }
            assert_eq!(named(&rig, header, 0x27, length, 0), None);
            assert_eq!(named(&rig, header, 0xe7, length, 1), None, "marked as unroutable");
        }
        let too_short = [0xe0, 0, 0, 0, 1, length as u8];
        assert_eq!(named(&rig, &too_short, 0, length, 1), None);
    }
}

#[test]
fn a_removed_backend_keeps_its_id_until_it_falls_silent() {
    let mut rig = Rig::new(&file(2, 1..=2));
    rig.reload(&file(2, 2..=2));
    for _ in 0..10 {
        rig.world.packets += 1;
        rig.wait(20);
        assert_eq!(named(&rig, SHORT, 0, 2, 1), Some(backend(1)));
        assert_eq!(named(&rig, HANDSHAKE, 0, 2, 1), Some(backend(1)));
        assert_eq!(named(&rig, INITIAL, 0, 2, 1), None, "a new connection");
    }
    rig.wait(40);
    assert_eq!(named(&rig, SHORT, 0, 2, 1), None);
}

#[test]
fn a_backend_that_is_down_keeps_its_id_for_the_grace() {
    let mut rig = Rig::new(&file(2, 1..=2));
    rig.set_down(backend(1), true);
    rig.wait(9);
    assert_eq!(named(&rig, SHORT, 0, 2, 1), Some(backend(1)));
    rig.wait(2);
    assert_eq!(named(&rig, SHORT, 0, 2, 1), None);
}

#[test]
fn another_id_length_needs_force() {
    let error = Rig::new(&file(2, 1..=2)).try_reload(&file(3, 1..=2), false).unwrap_err();
    assert!(error.to_string().contains("`quic_lb`"), "{error}");
}

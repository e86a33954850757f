//! Fragments that come in order. XDP takes them to their flow's backend by itself.

use std::collections::BTreeSet;

use anyhow::Result;
use xtask::lab::{Packet, Transport};

use super::{
    every_mode::{quiet_lab, services},
    *,
};
use crate::support::{
    modes::Mode,
    shapes::{DESTINATION, fragments, noise, with_extension, with_options},
};

#[test]
fn they_follow_their_flow_without_a_controller_down_to_a_tail_of_one_byte() -> Result<()> {
    let mut bench = Bench::in_every_mode()?;
    bench.turnout.kill();
    for (id, (size, length)) in (1..).zip([(24, 25), (24, 97), (1400, 1401), (1400, 7000)]) {
        for flow in bench.conversations(id)? {
            let header = if flow.request.transport == Transport::UDP { 8 } else { 20 };
            let id = flow.request.to.port() * 8 + id;
            bench.assert_carries(&flow, &noise(length - header), |it| fragments(it, id, size))?;
        }
    }
    Ok(())
}

#[test]
fn ports_are_never_read_from_a_later_one() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for (id, flow) in (1..).zip(bench.conversations(1)?) {
        for other in Mode::all().filter(|other| other.service == flow.mode.service) {
            let ports = [1, other.listen().port()].map(u16::to_be_bytes).concat();
            bench.assert_carries(&flow, &ports.repeat(20), |it| fragments(it, id, 32))?;
        }
    }
    bench.assert_drops(&[]);
    Ok(())
}

#[test]
fn those_of_several_datagrams_may_mingle() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    let flows = bench.conversations(1)?;
    let split = |id: u16| {
        fragments(&flows[usize::from(id)].request.clone().carrying(&[7; 60]).frame(), id, 32)
    };
    let datagrams = (0..flows.len() as u16).map(split).collect::<Result<Vec<_>>>()?;
    // Two datagrams may draw the same place to be remembered in, once in a hundred such rounds.
    let mut astray = 0;
    for piece in [0, 2, 1] {
        for (flow, pieces) in flows.iter().zip(&datagrams) {
            match bench.arrival(flow.mode, &pieces[piece]) {
                Ok((backend, _)) => assert_eq!(backend, flow.backend),
                Err(_) => astray += 1,
            }
        }
    }
    assert!(astray <= 6, "{astray}");
    Ok(())
}

#[test]
fn they_may_have_options_and_extension_headers() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for (id, flow) in (1..).zip(bench.conversations(1)?) {
        bench.assert_carries(&flow, &noise(300), |frame| {
            fragments(frame, id, 128)?.iter().map(|piece| with_options(piece, 16)).collect()
        })?;
        if flow.request.from.is_ipv6() && flow.reply.from.is_ipv6() {
            bench.assert_carries(&flow, &noise(300), |frame| {
                fragments(&with_extension(frame, DESTINATION, 16)?, 100 + id, 128)
            })?;
        }
        // One that is the whole datagram (RFC 6946).
        bench.assert_carries(&flow, &noise(300), |frame| fragments(frame, 200 + id, 1000))?;
    }
    bench.assert_drops(&[]);
    Ok(())
}

#[test]
fn they_stay_together_where_each_datagram_is_a_flow_of_its_own() -> Result<()> {
    let services = services(|_| "idle_timeout = { udp = '0s' }");
    let bench = Bench::in_lab(quiet_lab(1500)?, &services, "")?;
    for (id, mode) in (1..).zip(Mode::all()) {
        let flow = bench.converse(mode, Transport::UDP, 1)?;
        bench.assert_carries(&flow, &noise(4000), |frame| fragments(frame, id, 1200))?;
    }
    Ok(())
}

#[test]
fn clients_that_share_a_source_no_longer_share_an_id() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for mode in Mode::all().filter(|mode| mode.forward == "full-nat") {
        let mut ids = BTreeSet::new();
        for host in 1..=20 {
            let from = Subnet::CLIENTS.host(host).port(mode.service, 1);
            let datagram = Packet::new(Transport::UDP, from, mode.listen()).carrying(&[7; 60]);
            let out = bench.sent(&fragments(&datagram.frame(), 5, 32)?[0])?;
            let id = if mode.backends == Family::V4 { 4..6 } else { 44..48 };
            ids.insert(out[ETHERNET..][id].to_vec());
        }
        assert!(ids.len() >= 17, "{mode:?} gave only {ids:?}");
    }
    Ok(())
}

#[test]
fn a_first_one_must_hold_the_whole_tcp_header() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for mode in Mode::all() {
        let syn = Packet::new(Transport::syn(1), client(mode.service, 1), mode.listen());
        bench.assert_dropped(&fragments(&syn.frame(), 1, 16)?[0]);
    }
    bench.assert_drops(&[("truncated", Mode::all().count() as u64)]);
    Ok(())
}

#[test]
fn those_that_cannot_change_family_are_dropped() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    let datagram = |mode: Mode, has_checksum| {
        let transport = Transport::Udp { has_checksum };
        Packet::new(transport, client(mode.service, 1), mode.listen()).carrying(&[7; 60]).frame()
    };
    for whole in [
        datagram(Mode::FULL_4_TO_6, false),
        with_extension(&datagram(Mode::FULL_6_TO_4, true), DESTINATION, 8)?,
    ] {
        bench.sent(&whole)?;
        bench.assert_dropped(&fragments(&whole, 1, 32)?[0]);
    }
    bench.assert_drops(&[("fragment", 2)]);
    Ok(())
}

//! What the outer headers take from the packet that they carry.

use std::collections::BTreeSet;

use anyhow::Result;
use xtask::lab::{Packet, Transport};

use super::{
    every_mode::{quiet_lab, services},
    icmp::{IcmpError, Problem},
    *,
};
use crate::support::{
    modes::Mode,
    shapes::{class_of, classed, fragments, noise, with_options},
};

#[test]
fn dscp_and_ecn_are_copied_outside_and_kept_inside() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for flow in bench.conversations(1)? {
        let plain = flow.request.frame();
        for class in 0..=u8::MAX {
            let frame = if class % 3 == 0 { with_options(&plain, 8)? } else { plain.clone() };
            let frame = classed(&frame, class)?;
            let (_, arrived) = bench.arrival(flow.mode, &frame)?;
            assert_eq!(class_of(&IpSlice::from_slice(&arrived[ETHERNET..])?), class);
            assert!(!flow.mode.is_tunnel() || bench.tunnelled(&frame)?.class == class);
        }
    }
    Ok(())
}

#[test]
fn source_port_and_label_vary_with_the_flow_and_with_nothing_else() -> Result<()> {
    const FLOWS: u16 = 512;
    let sources = |mode: Mode| match mode.backends {
        _ if !mode.is_tunnel() => "",
        Family::V4 => "source = '172.31.0.0/28'",
        Family::V6 => "source = 'fd00:5::/124'",
    };
    let bench = Bench::in_lab(quiet_lab(1500)?, &services(sources), "")?;
    let marks = |frame: &[u8]| -> Result<_> {
        let Tunnelled { backend, source, source_port, flow_label, .. } = bench.tunnelled(frame)?;
        Ok((backend, source, source_port, flow_label))
    };
    for mode in Mode::all().filter(|mode| mode.is_tunnel()) {
        let mut seen = Vec::new();
        for port in 1..=FLOWS {
            let packet = Packet::new(Transport::UDP, client(mode.service, port), mode.listen());
            let first = marks(&packet.frame())?;
            for piece in fragments(&packet.carrying(&[7; 9]).frame(), port, 16)? {
                assert_eq!(marks(&piece)?, first, "{mode:?}");
            }
            seen.push(first);
        }
        // The flows of one backend must spread too, though one hash chose that.
        let flows = Vec::from_iter(seen.iter().filter(|flow| flow.0 == seen[0].0));
        let sources = BTreeSet::from_iter(flows.iter().map(|flow| flow.1));
        let ports = BTreeSet::from_iter(flows.iter().filter_map(|flow| flow.2));
        let labels = BTreeSet::from_iter(flows.iter().filter_map(|flow| flow.3));
        assert!(sources.len() > 12, "{mode:?}: {sources:?}");
        assert!(mode.forward != "gue" || ports.len() > flows.len() * 9 / 10, "{ports:?}");
        assert!(ports.iter().all(|port| *port >= 49152), "{ports:?}");
        assert!(mode.backends == Family::V4 || labels.len() > flows.len() * 9 / 10, "{labels:?}");
    }
    Ok(())
}

/// Some are summed from their headers alone, and the others byte by byte.
#[test]
fn gue_over_ipv6_has_the_right_checksum_whatever_it_carries() -> Result<()> {
    let sources = |mode: Mode| match (mode.forward, mode.backends) {
        ("gue", Family::V6) => "source = 'fd00:5::/112'",
        _ => "",
    };
    let bench = Bench::in_lab(quiet_lab(1500)?, &services(sources), "")?;
    for mode in Mode::all().filter(|mode| !sources(*mode).is_empty()) {
        for length in (0..300).chain([1300, 1301]) {
            let unsummed = Transport::Udp { has_checksum: false };
            for transport in [Transport::syn(1), Transport::UDP, unsummed] {
                let from = client(mode.service, 1 + length as u16);
                let packet = Packet::new(transport, from, mode.listen()).carrying(&noise(length));
                let (whole, reply) = (packet.frame(), packet.answer().frame());
                let mut frames = fragments(&whole, 1, 24 + length / 16 * 8)?;
                frames.push(IcmpError::about(&reply, Problem::TimeExceeded, 48 + length)?.frame());
                frames.push(with_options(&whole, 8)?);
                if transport == Transport::UDP {
                    // RFC 9868 puts options between the datagram's end and the packet's.
                    let mut surplus = whole.clone();
                    let udp = whole.len() - length - 8;
                    surplus[udp + 4..udp + 6].copy_from_slice(&8_u16.to_be_bytes());
                    frames.push(surplus);
                }
                for frame in frames.iter().chain([&whole]) {
                    assert_eq!(bench.tunnelled(frame)?.inner, frame[ETHERNET..]);
                }
            }
        }
    }
    Ok(())
}

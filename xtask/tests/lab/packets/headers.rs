//! Options, extension headers, padding and jumbo frames change nothing of a packet's way.

use anyhow::Result;
use xtask::lab::{Packet, Transport};

use super::{
    every_mode::{quiet_lab, services},
    *,
};
use crate::support::{
    modes::Mode,
    shapes::{DESTINATION, HOP_BY_HOP, ROUTING, fragments, noise, with_extension, with_options},
};

#[test]
fn options_of_any_length_are_stepped_over() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for length in (8..=40).step_by(8) {
        for flow in bench.conversations(length as u16)? {
            bench.assert_carries(&flow, b"odd", |frame| Ok(vec![with_options(frame, length)?]))?;
        }
    }
    bench.assert_drops(&[]);
    Ok(())
}

fn chained(frame: &[u8], count: usize, length: usize) -> Result<Vec<u8>> {
    (0..count).try_fold(frame.to_vec(), |frame, _| with_extension(&frame, DESTINATION, length))
}

#[test]
fn extension_headers_are_followed_up_to_their_limits() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    let mut malformed = 0;
    for flow in bench.conversations(1)?.iter().filter(|flow| flow.mode.service == Family::V6) {
        let plain = flow.request.frame();
        let routed = with_extension(&chained(&plain, 1, 8)?, ROUTING, 24)?;
        let usual = with_extension(&chained(&routed, 1, 16)?, HOP_BY_HOP, 8)?;
        for frame in [usual, chained(&plain, 8, 8)?, chained(&plain, 1, 984)?] {
            let (backend, arrived) = bench.arrival(flow.mode, &frame)?;
            assert_eq!((backend, Packet::decode(&arrived)?.to), (flow.backend, flow.reply.from));
        }

        let mut with_segments_left = routed;
        with_segments_left[ETHERNET + 40 + 3] = 1;
        let split_twice = fragments(&fragments(&plain, 1, 1000)?[0], 2, 1000)?.remove(0);
        for frame in
            [chained(&plain, 9, 8)?, chained(&plain, 1, 992)?, with_segments_left, split_twice]
        {
            bench.assert_dropped(&frame);
            malformed += 1;
        }
    }
    bench.assert_drops(&[("malformed", malformed)]);
    Ok(())
}

#[test]
fn padding_is_neither_payload_nor_counted() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    let padded = |frame: &[u8]| [frame, &[0xaa; 17]].concat();
    for (id, flow) in (1..).zip(bench.conversations(1)?) {
        bench.assert_carries(&flow, b"x", |frame| Ok(vec![padded(frame)]))?;
        bench.assert_carries(&flow, &noise(29), |frame| {
            Ok(fragments(frame, id, 24)?.iter().map(|piece| padded(piece)).collect())
        })?;
    }
    for mode in Mode::all() {
        let bytes = || -> Result<u64> {
            items(&bench.turnout.service(&mode.name())?["backends"])
                .map(|it| number(&it["bytes"]))
                .sum()
        };
        // A checksum that has to be made in full must leave the padding out too.
        let transport = Transport::Udp { has_checksum: mode.service == Family::V6 };
        let frame = Packet::new(transport, client(mode.service, 2), mode.listen()).carrying(b"x");
        let before = bytes()?;
        Packet::decode(&bench.arrival(mode, &padded(&frame.frame()))?.1)?;
        assert_eq!(bytes()? - before, (frame.frame().len() - ETHERNET) as u64);
    }
    Ok(())
}

/// The kernel gives the program a frame of over a page in several buffers.
#[test]
fn jumbo_frames_are_forwarded_whole() -> Result<()> {
    let bench = Bench::in_lab(quiet_lab(9000)?, &services(|_| ""), "")?;
    for (id, flow) in (1..).zip(bench.conversations(1)?) {
        for length in [3400, 4096, 8851] {
            bench.assert_carries(&flow, &noise(length), |frame| Ok(vec![frame.to_vec()]))?;
        }
        bench.assert_carries(&flow, &noise(20_001), |frame| fragments(frame, id, 8800))?;
        let jumbo = flow.request.carrying(&noise(8000)).frame();
        bench.assert_dropped(&jumbo[..jumbo.len() - 1]);
    }
    for mode in Mode::all().filter(|mode| mode.service == Family::V4) {
        let unsummed = Transport::Udp { has_checksum: false };
        let jumbo =
            Packet::new(unsummed, client(Family::V4, 2), mode.listen()).carrying(&noise(8851));
        assert!(Packet::decode(&bench.arrival(mode, &jumbo.frame())?.1)?.payload == jumbo.payload);
    }
    bench.assert_drops(&[("truncated", 2 * Mode::all().count() as u64)]);
    Ok(())
}

//! ICMP errors about a backend's replies reach that backend, in every mode.

use anyhow::Result;
use xtask::lab::{Kind, SERVICE, frame};

use super::{
    every_mode::Conversation,
    icmp::{IcmpError, Problem},
    *,
};
use crate::support::shapes::{fragments, noise, with_options};

const TOO_BIG: Problem = Problem::TooBig { mtu: 1300 };

/// A reply in one of its shapes, as the routers on the client's side see it.
fn reply_outside(
    bench: &Bench,
    flow: &Conversation,
    shape: impl Fn(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let reply = shape(&flow.reply.clone().carrying(&noise(1380)).frame())?;
    if flow.mode.is_nat() { bench.sent(&reply) } else { Ok(reply) }
}

fn headers_of(frame: &[u8]) -> Result<usize> {
    Ok(frame.len() - ETHERNET - IpSlice::from_slice(&frame[ETHERNET..])?.payload().payload.len())
}

#[test]
fn eight_quoted_bytes_of_any_shape_of_reply_are_enough() -> Result<()> {
    type Shape = fn(&[u8]) -> Result<Vec<u8>>;
    let shapes: [Shape; 4] = [
        |frame| Ok(frame.to_vec()),
        |frame| with_options(frame, 40),
        |frame| Ok(fragments(frame, 7, 1000)?.remove(0)),
        |frame| with_options(&fragments(frame, 7, 1000)?[0], 8),
    ];
    let bench = Bench::in_every_mode()?;
    for (port, shape) in (1..).zip(shapes) {
        for flow in bench.conversations(port)? {
            let reply = reply_outside(&bench, &flow, shape)?;
            let error =
                IcmpError::about(&reply, Problem::PortUnreachable, headers_of(&reply)? + 8)?;
            let (backend, arrived) = bench.arrival(flow.mode, &error.frame())?;
            let told = IcmpError::decode(&arrived, Problem::PortUnreachable)?;
            assert_eq!((backend, told.to), (flow.backend, flow.reply.from.ip()), "{:?}", flow.mode);
            assert_eq!(told.quoted_ends()?, (flow.reply.from, flow.reply.to));
            assert!(flow.mode.is_nat() || arrived[12..] == error.frame()[12..]);
        }
    }
    bench.assert_drops(&[]);
    Ok(())
}

#[test]
fn an_error_that_fills_the_link_is_shortened_to_fit() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    for flow in bench.conversations(1)? {
        let reply = reply_outside(&bench, &flow, |frame| Ok(frame.to_vec()))?;
        let mut error = IcmpError::about(&reply, TOO_BIG, usize::MAX)?;
        error.quote.resize(1500 - headers_of(&reply)? - 8, 0);
        assert!(bench.sent(&error.frame())?.len() <= ETHERNET + 1500);
        let (backend, arrived) = bench.arrival(flow.mode, &error.frame())?;
        let growth = if flow.mode.is_nat() { flow.mode.growth() } else { 0 };
        let told = IcmpError::decode(&arrived, Problem::TooBig { mtu: 1300 + growth })?;
        assert_eq!(backend, flow.backend);
        told.assert_is_about(&flow.reply.carrying(&noise(1380)));
    }
    bench.assert_drops(&[]);
    Ok(())
}

#[test]
fn an_error_that_names_no_flow_is_dropped_in_silence() -> Result<()> {
    let bench = Bench::in_every_mode()?;
    let mut dropped = 0;
    for flow in bench.conversations(1)? {
        let reply = flow.request.answer().carrying(&noise(100)).frame();
        let (from, to) = (flow.request.to, flow.request.from);
        let other_port = frame(Kind::Udp, SERVICE.port(flow.mode.service, 9), to, &[]);
        let other_sender = frame(Kind::Udp, (to.ip(), from.port()).into(), to, &[]);
        for error in [
            IcmpError::about(&reply, TOO_BIG, headers_of(&reply)? + 7)?,
            IcmpError::about(&fragments(&reply, 7, 48)?[1], TOO_BIG, 100)?,
            IcmpError::about(&other_port, TOO_BIG, 100)?,
            IcmpError { to: from.ip(), ..IcmpError::about(&other_sender, TOO_BIG, 100)? },
        ] {
            bench.assert_dropped(&error.frame());
            dropped += 1;
        }
    }
    bench.assert_drops(&[("no_service", dropped)]);
    Ok(())
}

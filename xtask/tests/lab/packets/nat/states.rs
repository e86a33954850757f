//! What establishes a flow, and what a segment without one is told.

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{Control, Packet, Transport};

use super::{Bench, nat_service};
use crate::{nat::site::in_every_mode, packets::client, support::modes::Mode};

in_every_mode!(a_segment_without_a_flow_is_reset);

fn only_flow(bench: &Bench) -> Result<Value> {
    let listed = bench.turnout.json("flows")?;
    assert_eq!(listed["total"], 1, "{listed}");
    Ok(listed["flows"][0].clone())
}

#[test]
fn only_the_correct_ack_establishes() -> Result<()> {
    let mode = Mode::FULL_4;
    let bench = Bench::nat(mode)?;
    let syn = Packet::new(Transport::syn(1000), client(mode.service, 1), mode.web());
    let ack = |ack| {
        let transport = Transport::Tcp { control: None, sequence: 1001, ack: Some(ack) };
        Packet { transport, ..syn.clone() }.frame()
    };
    let arrived = bench.translate(&syn)?;
    assert_eq!(only_flow(&bench)?["source"], arrived.from.to_string());
    for guess in [0, 1, 70_001] {
        bench.program.run(&ack(guess))?;
    }
    assert_eq!(only_flow(&bench)?["state"], "opening");

    let transport =
        Transport::Tcp { control: Some(Control::Syn), sequence: 70_000, ack: Some(1001) };
    bench.translate(&Packet { transport, ..arrived.answer() })?;
    for guess in [0, 70_000, 70_001 + (1 << 16), 70_001 + (1 << 24), 70_001 + (1 << 31)] {
        bench.program.run(&ack(guess))?;
        assert_eq!(only_flow(&bench)?["state"], "opening", "after {guess}");
    }

    bench.sent(&ack(70_001))?;
    assert_eq!(only_flow(&bench)?["state"], "open");
    assert_eq!(bench.turnout.service("web")?["tracked_flows"], 1);
    Ok(())
}

#[test]
fn a_repeated_syn_keeps_its_translation() -> Result<()> {
    let mode = Mode::FULL_4;
    let bench = Bench::nat(mode)?;
    let syn = Packet::new(Transport::syn(1000), client(mode.service, 1), mode.web());
    let first = bench.translate(&syn)?;
    assert_eq!(bench.translate(&syn)?, first);
    bench.translate(&first.answer())?;
    assert_eq!(bench.translate(&syn)?, first);
    Ok(())
}

/// A backend in TIME-WAIT that the balancer knows nothing of answers a SYN with an old ACK. After
/// three other ports the client hears of it, and its reset clears that port, and no other.
#[test]
fn a_stale_ack_brings_the_syn_again_from_another_port_three_times() -> Result<()> {
    let mode = Mode::FULL_4;
    let bench = Bench::nat(mode)?;
    let syn = Packet::new(Transport::syn(1000), client(mode.service, 1), mode.web());
    let transport = Transport::Tcp { control: None, sequence: 5, ack: Some(70_000) };
    let stale = |syn: &Packet| bench.translate(&Packet { transport, ..syn.answer() });
    let mut first = bench.translate(&syn)?;
    for _ in 0..3 {
        let again = stale(&first)?;
        assert_eq!((again.to, again.transport), (first.to, first.transport));
        assert_ne!(again.from, first.from);
        first = again;
    }
    assert_eq!(stale(&first)?.to, syn.from);
    let reset = Transport::Tcp { control: Some(Control::Reset), sequence: 70_000, ack: None };
    assert_eq!(bench.translate(&Packet { transport: reset, ..syn.clone() })?.from, first.from);

    assert_eq!(bench.translate(&syn)?.from, first.from);
    bench.assert_alive(&bench.complete(&first)?)?;
    Ok(())
}

#[test]
fn a_blind_syn_or_reset_does_not_end_a_connection() -> Result<()> {
    let mode = Mode::FULL_4;
    let bench = Bench::nat(mode)?;
    let flow = bench.connect(client(mode.service, 1), mode.web())?;
    for control in [Control::Syn, Control::Reset] {
        let transport = Transport::Tcp { control: Some(control), sequence: 1 << 31, ack: None };
        bench.program.run(&Packet { transport, ..flow.sent.clone() }.frame())?;
        bench.assert_alive(&flow)?;
        assert_eq!(only_flow(&bench)?["state"], "open", "after a {control:?}");
    }
    Ok(())
}

fn a_segment_without_a_flow_is_reset(mode: Mode) -> Result<()> {
    let bench = Bench::nat(mode)?;
    let segment = |control| {
        let transport = Transport::Tcp { control, sequence: 5, ack: Some(77) };
        Packet::new(transport, client(mode.service, 1), mode.web()).carrying(b"data")
    };
    let answer = bench.translate(&segment(None))?;
    assert_eq!((answer.from, answer.to), (mode.web(), client(mode.service, 1)));
    // RFC 9293, 3.10.7.1.
    assert!(
        matches!(
            answer.transport,
            Transport::Tcp { control: Some(Control::Reset), sequence: 77, .. }
        ),
        "{answer:?}"
    );
    assert_eq!(answer.payload, b"");

    bench.assert_dropped(&segment(Some(Control::Reset)).frame());
    bench.assert_drops(&[("no_flow", 2)]);
    Ok(())
}

#[test]
fn a_new_listen_leaves_a_flow_the_source_port_that_it_had() -> Result<()> {
    let mode = Mode::FULL_4;
    let mut bench = Bench::nat(mode)?;
    let flow = bench.connect(client(mode.service, 1), mode.web())?;
    let taken = nat_service("late", mode, flow.arrived.from);
    bench.reload(&(nat_service("web", mode, mode.web()) + &taken))?;
    bench.assert_alive(&flow)
}

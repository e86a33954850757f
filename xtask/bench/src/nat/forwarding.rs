//! What one CPU spends on carrying segments over a link, through the balancer and back.
//!
//! The gateway sends raw frames, as a driver would deliver them, and answers as both client and
//! backend. All of it happens on one CPU, so elapsed time is CPU time.

use anyhow::Result;
use xtask::lab::{MinimalLab, Transport, Turnout};

use super::rivals::{with_nftables, with_routing};
use crate::{
    median,
    packets::on_first_cpu,
    source::Subject,
    wire::Wire,
    workload::{PORT, Workload},
};

const WORKLOAD: Workload = Workload::NAT;
const ROUNDS: usize = 9;
/// With the connections of all rounds, these stay within conntrack's usual limit of 262,144.
const FLOWS: [u32; 2] = [1000, 100_000];
const CONNECTIONS: u32 = 10_000;
const EXCHANGES: u32 = 100_000;

/// Nanoseconds for a packet among each number of [`FLOWS`], and for a whole connection.
type Costs = [f64; 3];

pub fn run() -> Result<()> {
    let lab = MinimalLab::new()?;
    let (balancer, gateway) = (&lab.balancer, &lab.gateway);
    let wire = Wire::of(&lab)?;
    let mut source = Subject::new(None, WORKLOAD)?;
    let _peer = source.attach("peer", gateway)?;

    let empty = source.attach("empty", balancer)?;
    let mut measure = || on_first_cpu(|| measure(&mut source, &wire));
    let floor = measure()?;
    drop(empty);

    let turnout = Turnout::started(balancer, &WORKLOAD.file(|_, _| 1))?;
    let own = measure()?;
    turnout.run("detach")?;

    let routing = with_routing(balancer, &mut measure)?;
    let backends =
        Vec::from_iter((0..WORKLOAD.backends).map(|id| (WORKLOAD.backend(id), PORT).into()));
    let nftables = with_nftables(balancer, (WORKLOAD.service(0), PORT).into(), &backends, measure)?;

    let row = |name: &str, [few, many, connection]: Costs| {
        println!("{name:<34} {few:>14.1} {many:>14.1} {connection:>14.1}");
    };
    let each = |one: Costs, other: Costs, join: fn(f64, f64) -> f64| {
        [0, 1, 2].map(|nth| join(one[nth], other[nth]))
    };
    let net = |costs| each(costs, floor, |cost, floor| cost - floor);
    println!(
        "{:<34} {:>14} {:>14} {:>14}",
        "ns of CPU", "packet, 1k", "packet, 100k", "connection"
    );
    row("the lab, with an empty program", floor);
    row("Turnout, less the lab", net(own));
    row("routing alone, less the lab", net(routing));
    row("nftables NAT, less the lab", net(nftables));
    row("nftables / Turnout", each(net(nftables), net(own), |rival, own| rival / own));
    row("the same, with the lab left in", each(nftables, own, |rival, own| rival / own));
    Ok(())
}

fn measure(source: &mut Subject, wire: &Wire) -> Result<Costs> {
    let (syn, ack) =
        (Transport::syn(0), Transport::Tcp { control: None, sequence: 1, ack: Some(1) });
    source.position = 0;
    source.converse(wire, syn, 2, FLOWS[1], 0)?;
    let mut typical = |first, answers, exchanges, flows| {
        let rounds = (0..ROUNDS).map(|_| source.converse(wire, first, answers, exchanges, flows));
        rounds.collect::<Result<_>>().map(median)
    };
    Ok([
        typical(ack, 1, EXCHANGES, FLOWS[0])? / 2.0,
        typical(ack, 1, EXCHANGES, FLOWS[1])? / 2.0,
        // A handshake and a close, of three packets each.
        typical(syn, 5, CONNECTIONS, 0)?,
    ])
}

//! How many connections fit, and what happens to the next one.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    ops::Range,
};

use anyhow::Result;
use xtask::lab::{Control, Family, MinimalLab, Outcome, Packet, SERVICE, Transport};

use super::{Bench, Flow, nat_service};
use crate::{
    nat::site::{FEW_PORTS, leave_few_ports},
    support::{counters::drops, modes::Mode},
};

const MODE: Mode = Mode::FULL_4;

fn nth_client(nth: usize) -> SocketAddr {
    (Ipv4Addr::from_bits(0x6440_0000 + nth as u32 / 16), 40_000 + nth as u16 % 16).into()
}

impl Bench {
    /// The flows of those of `clients` whose SYN is neither dropped nor turned back.
    fn connect_many(&self, clients: Range<usize>, to: SocketAddr) -> Result<Vec<Flow>> {
        let mut flows = Vec::new();
        for from in clients.map(nth_client) {
            let syn = Packet::new(Transport::syn(1000), from, to);
            if let Outcome::Sent(frame) = self.program.run(&syn.frame())?
                && let arrived = Packet::decode(&frame)?
                && arrived.to != from
            {
                flows.push(self.complete(&arrived)?);
            }
        }
        Ok(flows)
    }

    fn assert_all_alive(&self, flows: &[Flow]) -> Result<()> {
        let sources = BTreeSet::from_iter(flows.iter().map(|flow| flow.arrived.from));
        assert_eq!(sources.len(), flows.len(), "flows share a source");
        flows.iter().try_for_each(|flow| self.assert_alive(flow))
    }
}

#[test]
fn each_source_carries_25_000_connections_to_one_backend() -> Result<()> {
    for sources in [&["192.0.2.1"][..], &["192.0.2.1", "192.0.2.2"]] {
        let services = format!("{}source = {sources:?}", nat_service("web", MODE, MODE.web()));
        let bench = Bench::roomy(MinimalLab::new()?, &services)?;
        let count = 25_000 * sources.len();
        let flows = bench.connect_many(0..count, MODE.web())?;
        bench.assert_drops(&[]);
        assert_eq!(flows.len(), count);
        bench.assert_all_alive(&flows)?;

        let mut addresses = BTreeSet::new();
        for Flow { arrived: Packet { from, .. }, .. } in &flows {
            assert!(matches!(from.port(), 1024..32_768 | 61_000..), "{from}");
            addresses.insert(from.ip().to_string());
        }
        assert_eq!(Vec::from_iter(addresses), sources);
        assert_eq!(bench.turnout.service("web")?["tracked_flows"], count);
    }
    Ok(())
}

#[test]
fn running_out_of_ports_is_counted_and_explained_and_harms_no_connection() -> Result<()> {
    const ATTEMPTS: usize = 2 * FEW_PORTS;
    let lab = MinimalLab::new()?;
    leave_few_ports(&lab.balancer)?;
    let bench = Bench::roomy(lab, &nat_service("web", MODE, MODE.web()))?;
    let mut flows = bench.connect_many(0..ATTEMPTS, MODE.web())?;
    assert!((FEW_PORTS * 9 / 10..=FEW_PORTS).contains(&flows.len()), "{} fit", flows.len());
    bench.assert_drops(&[("no_port", (ATTEMPTS - flows.len()) as u64)]);
    bench.assert_all_alive(&flows)?;
    let status = bench.turnout.run("status")?;
    assert!(status.contains("add addresses to `source`"), "{status}");

    for Flow { arrived, .. } in flows.drain(..FEW_PORTS / 2) {
        let transport = Transport::Tcp { control: Some(Control::Reset), sequence: 1, ack: None };
        bench.translate(&Packet { transport, ..arrived.answer() })?;
    }
    let later = bench.connect_many(ATTEMPTS..ATTEMPTS + 100, MODE.web())?;
    assert_eq!(later.len(), 100);
    flows.extend(later);
    bench.assert_all_alive(&flows)
}

#[test]
fn a_service_that_fills_the_table_does_not_stop_another() -> Result<()> {
    let other = SERVICE.port(Family::V4, 81);
    let services = [nat_service("web", MODE, MODE.web()), nat_service("other", MODE, other)];
    let bench = Bench::new(&services.concat())?;
    let mut flows = bench.connect_many(0..5000, MODE.web())?;
    assert!(flows.len() >= 256, "only {} fit", flows.len());
    assert_eq!(drops(&bench.turnout, "web", "table_full")?, 5000 - flows.len() as u64);

    let others = bench.connect_many(0..20, other)?;
    assert_eq!(others.len(), 20);
    flows.extend(others);
    bench.assert_all_alive(&flows)
}

#[test]
fn datagrams_that_get_no_reply_give_way_to_those_that_do() -> Result<()> {
    let bench = Bench::nat(MODE)?;
    let datagram = |nth| Packet::new(Transport::UDP, nth_client(nth), MODE.web());
    let mut answered = Vec::new();
    for nth in 0..5000 {
        if nth % 100 == 0 {
            answered.push(bench.open(&datagram(nth))?);
        } else {
            bench.translate(&datagram(nth))?;
        }
    }
    bench.assert_all_alive(&answered)
}

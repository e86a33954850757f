//! What one CPU spends on a client's frame that comes over a link and goes on to its backend.
//!
//! The gateway sends raw frames, as a driver would deliver them, and counts those that come back.
//! All of it happens on one CPU, so elapsed time is CPU time.

use std::{any::Any, path::Path};

use anyhow::{Result, ensure};
use xtask::{
    lab::{INTERFACE, MinimalLab, Node, Transport, Turnout},
    setup,
};

use crate::{
    katran, median,
    packets::{on_first_cpu, open_flows},
    source::{self, Subject},
    wire::Wire,
    workload::{PORT, Workload},
};

const WORKLOAD: Workload = Workload::ONE_SERVICE;
const FLOWS: [u32; 2] = [1000, 1_000_000];
const ROUNDS: usize = 41;
const FRAMES: u32 = 20_000;

/// A lab of its own for each, so that they can take turns.
struct Contender {
    name: &'static str,
    gateway: Subject,
    wire: Wire,
    /// Keeps the balancer and the gateway's program in place.
    _set_up: Box<dyn Any + Send>,
    lab: MinimalLab,
}

pub fn run(katran: Option<&Path>) -> Result<()> {
    setup::bench_tools()?;
    println!("{:<26} {:>9} {:>9} {:>9} {:>14}", "over veth", "flows", "ns", "Mpps", "less the lab");
    FLOWS.into_iter().try_for_each(|flows| compare(flows, katran))
}

fn compare(flows: u32, katran: Option<&Path>) -> Result<()> {
    let file = WORKLOAD.file(|_, _| 1);
    let mut all = vec![
        Contender::new("an empty program", |it| Subject::new(None, WORKLOAD)?.attach("empty", it))?,
        Contender::new("Turnout", |balancer| Turnout::started(balancer, &file))?,
        Contender::new("nftables, stateless", stateless_nftables)?,
    ];
    if let Some(path) = katran {
        all.push(Contender::new("Katran", |balancer| {
            let (mut object, program) = katran::load_object(path, &WORKLOAD, flows)?;
            on_first_cpu(|| {
                open_flows(&mut [Subject::new(Some(&program), WORKLOAD)?], flows, true)
            })?;
            source::attach(&mut object, katran::PROGRAM, balancer)
        })?);
    }

    let ack = Transport::Tcp { control: None, sequence: 1, ack: Some(1) };
    let mut times = vec![Vec::new(); all.len()];
    on_first_cpu(|| {
        for _ in 0..ROUNDS {
            for (Contender { gateway, wire, .. }, times) in all.iter_mut().zip(&mut times) {
                times.push(gateway.converse(wire, ack, 0, FRAMES, flows)?);
            }
        }
        Ok(())
    })?;
    let status = Turnout::new(&all[1].lab.balancer).status()?;
    ensure!(status["packets"]["dropped"] == 0, "packets were dropped: {}", status["packets"]);

    let times = Vec::from_iter(times.into_iter().map(median));
    for (Contender { name, .. }, time) in all.iter().zip(&times) {
        let (rate, net) = (1e3 / time, time - times[0]);
        println!("{name:<26} {flows:>9} {time:>9.1} {rate:>9.2} {net:>14.1}");
    }
    Ok(())
}

impl Contender {
    fn new<T: Any + Send>(
        name: &'static str,
        set_up: impl FnOnce(&Node) -> Result<T>,
    ) -> Result<Self> {
        let (lab, mut gateway) = (MinimalLab::new()?, Subject::new(None, WORKLOAD)?);
        let (wire, peer) = (Wire::of(&lab)?, gateway.attach("peer", &lab.gateway)?);
        Ok(Self { name, gateway, wire, _set_up: Box::new((set_up(&lab.balancer)?, peer)), lab })
    }
}

/// Its quickest way: a new MAC address at ingress, with no routing, tunnel or tracking.
fn stateless_nftables(balancer: &Node) -> Result<()> {
    let (address, count) = (WORKLOAD.service(0), WORKLOAD.backends);
    let choices =
        Vec::from_iter((0..count).map(|n| format!("{n}: 02:00:00:00:01:{n:02x}"))).join(", ");
    let rules = format!(
        "table netdev balance {{
            chain choose {{
                type filter hook ingress device {INTERFACE} priority 0
                ip daddr {address} tcp dport {PORT} ether daddr \
                    set jhash ip saddr . tcp sport mod {count} map {{ {choices} }} fwd to {INTERFACE}
            }}
        }}\n"
    );
    balancer.write("/run/lab/rules.nft", rules)?;
    balancer.run("nft --file /run/lab/rules.nft").map(drop)
}

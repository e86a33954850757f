//! The real XDP program, as the real controller loaded it, fed one frame at a time through
//! `BPF_PROG_TEST_RUN`. etherparse builds the frames and decodes the results.

mod every_mode;
mod icmp;
mod tunnelled;

mod answers;
mod capture;
mod changes;
mod counting;
mod errors;
mod explain;
mod fence;
mod fragments;
mod headers;
mod nat;
mod odd;
mod rewrite;
mod schedulers;
mod tunnels;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, Result, bail};
use etherparse::IpSlice;
use lb_core::status::PacketStatus;
use xtask::lab::{AttachedProgram, Family, INTERFACE, MinimalLab, Outcome, Subnet, Turnout};

use self::tunnelled::Tunnelled;
use crate::support::{
    json::{items, number},
    shapes::ETHERNET,
};

struct Bench {
    lab: MinimalLab,
    turnout: Turnout,
    program: AttachedProgram,
}

fn file(services: &str) -> String {
    format!("interface = '{INTERFACE}'\nmax_flows = 1024\n{services}")
}

/// A service without checks, named `name`.
fn service(name: &str, listen: &str, forward: &str, backends: &str) -> String {
    format!(
        "[service.{name}]\nlisten = [{listen}]\nforward = '{forward}'\ncheck = 'none'\nbackends = [{backends}]\n"
    )
}

fn client(family: Family, port: u16) -> SocketAddr {
    Subnet::CLIENTS.host(2).port(family, port)
}

impl Bench {
    fn new(services: &str) -> Result<Self> {
        Self::in_lab(MinimalLab::new()?, services, "")
    }

    fn in_lab(lab: MinimalLab, services: &str, options: &str) -> Result<Self> {
        let mut turnout = Turnout::new(&lab.balancer);
        turnout.write(&file(services))?;
        turnout.start_with(options)?;
        Ok(Self { program: lab.balancer.attached_program(INTERFACE)?, lab, turnout })
    }

    fn reload(&mut self, services: &str) -> Result<()> {
        self.turnout.reload(&file(services))?;
        self.program = self.lab.balancer.attached_program(INTERFACE)?;
        Ok(())
    }

    fn sent(&self, frame: &[u8]) -> Result<Vec<u8>> {
        match self.program.run(frame)? {
            Outcome::Sent(out) => Ok(out),
            other => bail!("{frame:02x?} was not sent but {other:02x?}"),
        }
    }

    fn tunnelled(&self, frame: &[u8]) -> Result<Tunnelled> {
        Tunnelled::decode(&self.sent(frame)?)
    }

    #[track_caller]
    fn assert_passed(&self, frame: &[u8]) {
        assert_eq!(self.program.run(frame).unwrap(), Outcome::Passed(frame.to_vec()));
    }

    #[track_caller]
    fn assert_dropped(&self, frame: &[u8]) {
        assert_eq!(self.program.run(frame).unwrap(), Outcome::Dropped, "{frame:02x?}");
    }

    /// Something other than a tunnel goes back to the sender.
    #[track_caller]
    fn assert_refused(&self, frame: &[u8]) {
        let out = self.sent(frame).unwrap();
        let [asked, told] = [frame, &out].map(|it| IpSlice::from_slice(&it[ETHERNET..]).unwrap());
        assert_eq!((&out[..6], told.destination_addr()), (&frame[6..12], asked.source_addr()));
    }

    /// The drop counters of the host and of all services, by reason, if they are not 0.
    fn drops(&self) -> Result<BTreeMap<String, u64>> {
        let status = self.turnout.status()?;
        let mut counted = BTreeMap::new();
        for part in items(&status["services"]).chain([&status]) {
            for (reason, count) in part["drops"].as_object().context("no drops")? {
                *counted.entry(reason.clone()).or_default() += number(count)?;
            }
        }
        counted.retain(|_, count| *count > 0);
        Ok(counted)
    }

    /// Those that are not named are 0.
    #[track_caller]
    fn assert_drops(&self, expected: &[(&str, u64)]) {
        let expected = expected.iter().map(|&(reason, count)| (reason.to_owned(), count));
        assert_eq!(self.drops().unwrap(), expected.collect());
    }

    fn totals(&self) -> Result<PacketStatus> {
        Ok(serde_json::from_value(self.turnout.status()?["packets"].take())?)
    }
}

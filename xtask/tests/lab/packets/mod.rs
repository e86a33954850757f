//! The real XDP program, as the real controller loaded it, fed one frame at a time through
//! `BPF_PROG_TEST_RUN`. etherparse builds the frames and decodes the results.

mod changes;
mod nat;
mod odd;
mod rewrite;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Result, bail};
use etherparse::{Ethernet2Header, IpSlice};
use xtask::lab::{AttachedProgram, Family, INTERFACE, MinimalLab, Outcome, Subnet, Turnout};

const ETHERNET: usize = Ethernet2Header::LEN;

struct Bench {
    lab: MinimalLab,
    turnout: Turnout,
    program: AttachedProgram,
}

/// A frame that left in a tunnel.
struct Tunnelled {
    source: IpAddr,
    backend: IpAddr,
    inner: Vec<u8>,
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

    /// Checks all of the outer IP header that does not depend on the test.
    fn tunnelled(&self, frame: &[u8]) -> Result<Tunnelled> {
        let out = self.sent(frame)?;
        let (ethernet, packet) = Ethernet2Header::from_slice(&out)?;
        let outer = IpSlice::from_slice(packet)?;
        match &outer {
            IpSlice::Ipv4(ip) => {
                let header = ip.header().to_header();
                assert_eq!(header.header_checksum, header.calc_header_checksum(), "{header:?}");
                assert_eq!((ethernet.ether_type.0, header.time_to_live), (0x0800, 64));
                assert!(header.dont_fragment && !header.is_fragmenting_payload());
            }
            IpSlice::Ipv6(ip) => {
                assert_eq!((ethernet.ether_type.0, ip.header().hop_limit()), (0x86dd, 64))
            }
        }
        let inner = outer.payload();
        assert_eq!(inner.ip_number.0, if inner.payload[0] >> 4 == 4 { 4 } else { 41 });
        Ok(Tunnelled {
            source: outer.source_addr(),
            backend: outer.destination_addr(),
            inner: inner.payload.to_vec(),
        })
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

    /// Asserts every drop counter, of the host and of all services: those not named are 0.
    #[track_caller]
    fn assert_drops(&self, expected: &[(&str, u64)]) {
        let status = self.turnout.status().unwrap();
        let mut counted = BTreeMap::new();
        for part in status["services"].as_array().unwrap().iter().chain([&status]) {
            for (reason, count) in part["drops"].as_object().unwrap() {
                *counted.entry(reason.as_str()).or_default() += count.as_u64().unwrap();
            }
        }
        counted.retain(|_, count| *count > 0);
        assert_eq!(counted, expected.iter().copied().collect());
    }
}

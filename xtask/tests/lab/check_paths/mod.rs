//! Checks travel as clients' packets do.
//!
//! `client -- router -- balancer, web-1, web-2`

mod faults;
mod filters;
mod hosts;
mod modes;

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{Addresses, Family, Node, Process, Turnout, UdpServer, WEB_ROOT, wait_until};

use crate::support::farm::service;

/// Only a refusal fails at once, so a busy machine fails nothing.
const PATIENT: &str = "interval = '100ms', timeout = '20s', rise = 1, fall = 1";
/// For checks that are expected to meet silence.
const HASTY: &str = "interval = '100ms', timeout = '600ms', rise = 1, fall = 2";
const MODES: [&str; 4] = ["l2", "ipip", "gue", "gre"];

/// One service for each mode, family of its own and family of its backends.
pub struct Matrix {
    /// Each one's mode, address, and backends' family.
    services: Vec<(&'static str, SocketAddr, Family)>,
}

impl Matrix {
    pub fn new(address: Addresses, modes: &[&'static str]) -> Self {
        let pairs = Family::BOTH.map(|inner| Family::BOTH.map(|outer| (inner, outer)));
        let all =
            modes.iter().flat_map(|mode| pairs.as_flattened().iter().map(move |p| (*mode, *p)));
        let services = all
            .zip(8000..)
            .map(|((mode, (inner, outer)), port)| (mode, address.port(inner, port), outer));
        Self { services: services.collect() }
    }

    pub fn all(address: Addresses) -> Self {
        Self::new(address, &MODES)
    }

    /// TCP and UDP, on the service's addresses and no others.
    pub fn serve(&self, backend: &Node) -> Result<(Process, Vec<UdpServer>)> {
        let addresses: Vec<_> = self.services.iter().map(|(_, address, _)| *address).collect();
        backend.write(format!("{WEB_ROOT}/files/long"), "x".repeat(60_000) + "the end")?;
        let udp = addresses.iter().map(|address| backend.serve_udp(*address));
        Ok((backend.start_nginx_at(&addresses)?, udp.collect::<Result<_>>()?))
    }

    /// `checks` are the insides of their tables.
    fn services(&self, backends: &[Node], checks: &[&str], timing: &str) -> String {
        let checks: String = checks.iter().map(|it| format!("{{ {it}, {timing} }},")).collect();
        let table = |&(mode, address, outer): &(&str, SocketAddr, Family)| {
            let name = format!("{mode}-{}", address.port());
            let table = service(&name, &address.to_string(), mode, backends, outer);
            let both = format!("['{address}', '{address}/udp']");
            table.replace(&format!("'{address}'"), &both) + &format!("check = [{checks}]\n")
        };
        self.services.iter().map(table).collect()
    }

    /// With a ping, and a request of `length` bytes whose reply takes many segments.
    pub fn thorough(&self, backends: &[Node], length: usize) -> String {
        let path = format!("/files/long?{}", "q".repeat(length));
        let http = format!("type = 'http', path = '{path}', contains = 'the end'");
        let timing = PATIENT.replace("100ms", "20s");
        self.services(backends, &[&http, "type = 'ping'"], &timing)
    }
}

/// Each service's name, with that backend's reason for being down.
fn reasons(turnout: &Turnout, backend: usize) -> Result<Vec<(String, Option<String>)>> {
    let status = turnout.status()?;
    let services = status["services"].as_array().into_iter().flatten();
    let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
    let reason = |it: &serde_json::Value| text(&it["backends"][backend]["reason"]);
    Ok(services.map(|it| (text(&it["name"]).unwrap_or_default(), reason(it))).collect())
}

/// Until every service's name and reason for that backend satisfy `test`.
fn wait_for(
    turnout: &Turnout,
    backend: usize,
    test: impl Fn(&str, Option<&str>) -> bool,
) -> Result<()> {
    let mut others = Vec::new();
    let waited = wait_until("each service has the expected verdict", || {
        others = reasons(turnout, backend)?;
        assert!(!others.is_empty());
        others.retain(|(name, reason)| !test(name, reason.as_deref()));
        Ok(others.is_empty())
    });
    waited.map_err(|error| error.context(format!("{others:#?}\n{}", turnout.log())))
}

pub fn wait_until_up(turnout: &Turnout, backend: usize) -> Result<()> {
    wait_for(turnout, backend, |_, reason| reason.is_none())
}

fn wait_for_reason(turnout: &Turnout, backend: usize, end: &str) -> Result<()> {
    wait_for(turnout, backend, |_, reason| reason.is_some_and(|reason| reason.ends_with(end)))
}

fn start(balancer: &Node, services: &str) -> Result<Turnout> {
    Turnout::started(balancer, &format!("interface = 'lan0'\n{services}"))
}

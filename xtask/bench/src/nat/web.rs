//! wrk against two nginx backends, through each balancer in turn.
//!
//! `client -- router -- balancer, web-1, web-2`

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};
use xtask::lab::{Family, INTERFACE, Lab, Turnout};

use super::rivals;
use crate::median;

const ROUNDS: usize = 3;
/// Each run has a port of its own, so that none meets the TIME-WAIT sockets of another.
const FIRST_PORT: u16 = 800;
const LOADS: [(&str, &str); 2] = [
    ("connections kept open", ""),
    ("a connection for each request", "--header 'Connection: close'"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Balancer {
    None,
    Turnout,
    Nftables,
    HAProxy,
    Nginx,
}

const BALANCERS: [Balancer; 5] =
    [Balancer::None, Balancer::Turnout, Balancer::Nftables, Balancer::HAProxy, Balancer::Nginx];

struct Figures {
    requests_per_second: f64,
    /// Of the whole machine: client, router, balancer and backends.
    microseconds_each: f64,
}

pub fn run() -> Result<()> {
    let lab = Lab::new(2)?;
    let ports = Vec::from_iter((FIRST_PORT..).take(LOADS.len() * ROUNDS * BALANCERS.len()));
    let _servers =
        [lab.backends[0].start_nginx_on(&ports)?, lab.backends[1].start_nginx_on(&ports)?];
    let mut ports = ports.into_iter();
    for (load, options) in LOADS {
        let mut all = BALANCERS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for ((balancer, rounds), port) in BALANCERS.iter().zip(&mut all).zip(&mut ports) {
                rounds.push(
                    balancer
                        .measure(&lab, port, options)
                        .with_context(|| format!("{balancer:?}"))?,
                );
            }
        }
        let typical =
            |nth: usize, of: fn(&Figures) -> f64| median(all[nth].iter().map(of).collect());
        let cpu = |nth| typical(nth, |figures| figures.microseconds_each);
        println!("{load:<34} {:>14} {:>14} {:>14}", "requests/s", "CPU µs each", "less direct");
        for (nth, balancer) in BALANCERS.iter().enumerate() {
            let rate = typical(nth, |figures| figures.requests_per_second);
            println!(
                "{:<34} {rate:>14.0} {:>14.1} {:>14.1}",
                balancer.name(),
                cpu(nth),
                cpu(nth) - cpu(0)
            );
        }
    }
    Ok(())
}

impl Balancer {
    fn name(self) -> &'static str {
        match self {
            Self::None => "direct to one backend",
            Self::Turnout => "Turnout",
            Self::Nftables => "nftables NAT",
            Self::HAProxy => "HAProxy, mode tcp",
            Self::Nginx => "nginx, stream",
        }
    }

    fn measure(self, lab: &Lab, port: u16, options: &str) -> Result<Figures> {
        let host = &lab.balancer;
        let listen = host.address.port(Family::V4, port);
        let backends =
            Vec::from_iter(lab.backends.iter().map(|node| node.address.port(Family::V4, port)));
        let load = || wrk(lab, listen, options);
        match self {
            Self::None => wrk(lab, backends[0], options),
            Self::Turnout => {
                let backends = Vec::from_iter(backends.iter().map(ToString::to_string));
                let config = format!(
                    "interface = '{INTERFACE}'\n[service.web]\nlisten = '{listen}'\n\
                     forward = 'full-nat'\nbackends = {backends:?}"
                );
                let turnout = Turnout::started(host, &config)?;
                let figures = load()?;
                turnout.run("detach").map(|_| figures)
            }
            Self::Nftables => rivals::with_nftables(host, listen, &backends, load),
            Self::HAProxy => rivals::haproxy(host, port, &backends).and_then(|_proxy| load()),
            Self::Nginx => rivals::nginx(host, port, &backends).and_then(|_proxy| load()),
        }
    }
}

fn wrk(lab: &Lab, server: SocketAddr, options: &str) -> Result<Figures> {
    let before = busy_microseconds()?;
    let report = lab.client.run(&format!(
        "wrk --threads 1 --connections 64 --duration 3s {options} http://{server}/"
    ))?;
    let busy = busy_microseconds()? - before;
    ensure!(
        !report.contains("errors") && !report.contains("Non-2xx"),
        "wrk saw failures: {report}"
    );

    let number_on = |marker: &str| {
        let line = report.lines().find(|line| line.contains(marker));
        let number =
            line.and_then(|line| line.split_whitespace().find_map(|word| word.parse::<f64>().ok()));
        number.with_context(|| format!("no {marker:?} in {report}"))
    };
    Ok(Figures {
        requests_per_second: number_on("Requests/sec")?,
        microseconds_each: busy / number_on("requests in")?,
    })
}

/// Of all CPUs, with interrupts, where packets are handled.
fn busy_microseconds() -> Result<f64> {
    const MICROSECONDS_PER_TICK: f64 = 10_000.0;
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks =
        Vec::from_iter(stat.split_whitespace().skip(1).map_while(|word| word.parse::<f64>().ok()));
    let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, ..] = ticks[..] else {
        bail!("/proc/stat has no totals");
    };
    Ok((user + nice + system + interrupts + soft_interrupts) * MICROSECONDS_PER_TICK)
}

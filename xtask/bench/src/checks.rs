//! What 10,000 checks a second cost, and how soon a thousand failures are in force.

use std::{
    fs,
    io::{Read, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use nix::{
    sys::resource::{Resource, getrlimit, setrlimit},
    unistd::{SysconfVar, sysconf},
};
use socket2::{Domain, Socket, Type};
use xtask::lab::{INTERFACE, MinimalLab, SERVICE, Turnout};

use crate::{median, report, workload::Workload};

const SERVICES: u32 = 10;
const BACKENDS: u32 = 10_000;
/// One backend in so many fails, in each of the services.
const FAILING_EVERY: u32 = 10;
const FAILING: usize = (BACKENDS / FAILING_EVERY) as usize;
const ROUNDS: usize = 5;
const HTTP: &str = "{ type = 'http', timeout = '20s', rise = 1, fall = 1 }";

pub fn run() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    println!("{BACKENDS} backends in {SERVICES} services, each checked every second:");
    for (forward, check, name) in
        [("ipip", "'tcp'", "tcp"), ("full-nat", "'tcp'", "tcp"), ("full-nat", HTTP, "http")]
    {
        let lab = MinimalLab::new()?;
        let backends = Backends::start(&lab)?;
        let turnout = Turnout::started(&lab.balancer, &file(forward, check))?;
        wait_until_all_are_up(&turnout)?;
        let (cores, rate) = cost(&turnout, &backends)?;
        let what = format!("  controller's CPU: {name}, {forward}, {rate:.0} checks a second");
        println!("{what:<64} {cores:>9.2} cores");
        if check == HTTP {
            mass_failure(&turnout, &backends)?;
        }
    }
    Ok(())
}

fn file(forward: &str, check: &str) -> String {
    let service = |service: u32| {
        let ids = (0..BACKENDS / SERVICES).map(|nth| service * BACKENDS / SERVICES + nth);
        let backends: String =
            ids.map(|id| format!("'{}',", Workload::ONE_SERVICE.backend(id))).collect();
        format!(
            "[service.s{service}]\nlisten = '{}:{}'\nforward = '{forward}'\ncheck = {check}\n\
             backends = [{backends}]\n",
            SERVICE.v4,
            port(service)
        )
    };
    format!("interface = '{INTERFACE}'\n{}", (0..SERVICES).map(service).collect::<String>())
}

fn port(service: u32) -> u16 {
    8000 + service as u16
}

/// The gateway, which answers for every backend's address.
struct Backends {
    state: Arc<State>,
    /// The requests of the backends that are about to fail.
    held: mpsc::Receiver<TcpStream>,
}

#[derive(Default)]
struct State {
    checks: AtomicU32,
    is_holding: AtomicBool,
}

impl Backends {
    fn start(lab: &MinimalLab) -> Result<Self> {
        lab.gateway.run("ip route add local 10.8.0.0/16 dev lo")?;
        lab.gateway.hold(SERVICE)?;
        let (state, (sender, held)) = (Arc::<State>::default(), mpsc::channel());
        for service in 0..SERVICES {
            let listener = lab.gateway.enter(|| {
                let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
                socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port(service))).into())?;
                socket.listen(4096)?;
                Ok(TcpListener::from(socket))
            })?;
            let (state, sender) = (state.clone(), sender.clone());
            thread::spawn(move || {
                listener.incoming().flatten().for_each(|check| state.serve(check, &sender));
            });
        }
        Ok(Self { state, held })
    }
}

impl State {
    fn serve(&self, mut check: TcpStream, held: &mpsc::Sender<TcpStream>) {
        self.checks.fetch_add(1, Relaxed);
        if !check.read(&mut [0; 1024]).is_ok_and(|length| length > 0) {
            return;
        }
        let is_failing = |it: SocketAddr| matches!(it.ip(), IpAddr::V4(own) if own.to_bits().is_multiple_of(FAILING_EVERY));
        // Either fails only once the controller, or the benchmark, has ended.
        if self.is_holding.load(Relaxed) && check.local_addr().is_ok_and(is_failing) {
            let _ = held.send(check);
        } else {
            let _ = check.write_all(b"HTTP/1.1 200 \r\nContent-Length: 0\r\n\r\n");
        }
    }
}

fn wait_until_all_are_up(turnout: &Turnout) -> Result<()> {
    for _ in 0..30 {
        thread::sleep(Duration::from_secs(2));
        let status = turnout.status()?;
        let services = status["services"].as_array().into_iter().flatten();
        let mut backends = services.filter_map(|it| it["backends"].as_array()).flatten();
        if backends.all(|backend| backend["state"] == "up") {
            return Ok(());
        }
    }
    anyhow::bail!("some backends stay down: {}", turnout.log().lines().last().unwrap_or_default())
}

/// The cores that the controller uses, and the checks that arrive each second.
fn cost(turnout: &Turnout, backends: &Backends) -> Result<(f64, f64)> {
    let path = format!("/proc/{}/stat", turnout.id().context("no controller")?);
    let hz = sysconf(SysconfVar::CLK_TCK)?.context("no clock ticks")? as f64;
    let read = || -> Result<(f64, f64)> {
        // Fields 14 and 15 are the user and system time.
        let stat = fs::read_to_string(&path)?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
        Ok((ticks.sum::<Result<f64, _>>()? / hz, backends.state.checks.load(Relaxed).into()))
    };
    let (before, started) = (read()?, Instant::now());
    thread::sleep(Duration::from_secs(10));
    let (after, seconds) = (read()?, started.elapsed().as_secs_f64());
    Ok(((after.0 - before.0) / seconds, (after.1 - before.1) / seconds))
}

/// The controller logs a backend as down once that is in force, so its time is an upper bound.
fn mass_failure(turnout: &Turnout, backends: &Backends) -> Result<()> {
    let (mut from_first, mut from_last) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        backends.state.is_holding.store(true, Relaxed);
        let held = (0..FAILING).map(|_| backends.held.recv_timeout(Duration::from_secs(10)));
        let mut held = held.collect::<Result<Vec<_>, _>>()?;
        let (old, first) = (turnout.log().len(), SystemTime::now());
        for check in &mut held {
            check.write_all(b"HTTP/1.1 503 \r\nContent-Length: 0\r\n\r\n")?;
        }
        let last = SystemTime::now();
        thread::sleep(Duration::from_secs(2));

        let log = turnout.log();
        let downs: Vec<_> = log[old..].lines().filter(|line| line.contains("is down")).collect();
        ensure!(downs.len() == FAILING, "{} backends went down, not {FAILING}", downs.len());
        let stamp = downs[FAILING - 1].split(' ').next().unwrap_or_default();
        let in_force = humantime::parse_rfc3339(stamp)?;
        from_first.push(in_force.duration_since(first)?);
        from_last.push(in_force.duration_since(last).unwrap_or_default());

        backends.state.is_holding.store(false, Relaxed);
        drop(held);
        wait_until_none_is_held(backends);
        wait_until_all_are_up(turnout)?;
    }
    report(&format!("  {FAILING} failures in force, from the first answer"), median(from_first));
    report(&format!("  {FAILING} failures in force, from the last answer"), median(from_last));
    Ok(())
}

fn wait_until_none_is_held(backends: &Backends) {
    while backends.held.recv_timeout(Duration::from_millis(100)).is_ok() {}
}

//! Probes neither leak descriptors nor blame a backend for the lack of them.

use std::{fs, net::SocketAddr};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use xtask::lab::{Lab, Turnout, wait_until};

use super::{each_checked, expect, protocols::HealthServer, start_expecting};

fn count(turnout: &Turnout) -> Result<usize> {
    Ok(fs::read_dir(format!("/proc/{}/fd", turnout.id().context("no controller")?))?.count())
}

#[test]
fn two_hundred_reloads_during_hanging_probes_leave_the_count_flat() -> Result<()> {
    let lab = Lab::new(1)?;
    let silent = lab.backends[0].enter(|| Ok(Socket::new(Domain::IPV4, Type::STREAM, None)?))?;
    silent.bind(&SocketAddr::from(([0; 4], 81)).into())?;
    silent.listen(4096)?;
    let kinds = [
        "'http'",
        "'https', verify = false",
        "'grpc'",
        "'dns'",
        "'redis'",
        "'command', command = ['sleep', '60']",
    ];
    // Each round's probes differ from those before, and so replace them.
    let file = |round: u32| {
        let checks = kinds.map(|kind| format!("type = {kind}, port = 81, rise = {round}"));
        each_checked(&lab, checks).replace("timeout = '5s'", "timeout = '1h'")
    };
    // Backends that are known already hold up no reload.
    let brief = each_checked(&lab, kinds.map(|_| "type = 'tcp', port = 82"));
    let turnout = Turnout::started(&lab.balancer, &brief)?;
    let idle = count(&turnout)?;
    for round in 1..=200 {
        turnout.reload(&file(round))?;
    }
    let hanging = idle + 1..=idle + kinds.len();
    wait_until("only the last probes hang", || Ok(hanging.contains(&count(&turnout)?)))?;
    turnout.reload(&brief)?;
    wait_until("the count is as it was", || Ok(count(&turnout)? <= idle))
}

#[test]
fn running_out_of_descriptors_marks_nothing_down() -> Result<()> {
    let lab = Lab::new(1)?;
    let backend = &lab.backends[0];
    let (nginx, _grpc) = (backend.start_nginx()?, HealthServer::start(backend)?);
    let _redis =
        backend.start_server("redis-server --save '' --dir /run/lab --requirepass a", 6379)?;
    let dnsmasq = "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts";
    let _dns = backend.start_server(dnsmasq, 53)?;
    lab.balancer.write("/run/lab/password", "a")?;
    let checks = [
        "'http', port = 80",
        "'tcp', port = 80",
        "'grpc', port = 50051",
        "'dns', port = 53",
        "'redis', port = 6379, password_file = 'password'",
        "'command', command = 'true'",
    ];
    let turnout =
        start_expecting(&lab, &checks.map(|it| (format!("fall = 1, type = {it}"), "up")))?;

    let id = turnout.id().context("no controller")?;
    let limit = |soft: u32| lab.balancer.run(&format!("prlimit --pid {id} --nofile={soft}:"));
    limit(3)?;
    // It retries once a second, so this shows that each probe has had many turns.
    let status = turnout.spawn("status")?;
    wait_until("it has long been short", || {
        Ok(turnout.log().matches("cannot accept a command").count() >= 2)
    })?;
    limit(1024)?;
    status.finish()?;
    assert!(!turnout.log().contains("is down"), "{}", turnout.log());

    drop(nginx);
    expect(&turnout, 0, "web-1", "connection refused")
}

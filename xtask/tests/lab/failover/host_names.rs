//! Backends by host name. The router runs the name server.

use std::{thread, time::Duration};

use anyhow::Result;
use xtask::lab::{Lab, Node, Process, Signal, Turnout, wait_until};

use super::{has_slots, wait_for_backends};
use crate::{
    checks::FAST,
    connections::rig::{Config, Rig, SERVICE_NAME, Transport, all_talk, split},
    support::{assert_refused, farm::WEB, json::items},
};

const HOSTS: &str = "/run/lab/hosts";

struct NameServer {
    node: Node,
    process: Process,
}

impl NameServer {
    /// `web.test` has `addresses`, for a second at a time.
    fn start(lab: &Lab, addresses: &[&str]) -> Result<Self> {
        let node = lab.router.clone();
        write_hosts(&node, addresses)?;
        let line = format!(
            "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ \
             --addn-hosts={HOSTS} --local-ttl=1"
        );
        Ok(Self { process: node.start_server(&line, 53)?, node })
    }

    fn answer(&mut self, addresses: &[&str]) -> Result<()> {
        write_hosts(&self.node, addresses)?;
        self.process.signal(Signal::SIGHUP)
    }
}

fn write_hosts(node: &Node, addresses: &[&str]) -> Result<()> {
    node.write(HOSTS, String::from_iter(addresses.iter().map(|it| format!("{it} web.test\n"))))
}

/// The mount is in the balancer's own namespace, so the host's file stays as it is.
fn ask_the_router(lab: &Lab) -> Result<()> {
    let file = format!("nameserver {}\noptions timeout:1 attempts:1\n", lab.router.address.v4);
    lab.balancer.write("/run/lab/resolv.conf", file)?;
    lab.balancer.run("mount --no-mtab --bind /run/lab/resolv.conf /etc/resolv.conf").map(drop)
}

/// The rig's file, with these entries in place of its backends.
fn file(rig: &Rig, backends: &[&str]) -> String {
    let config = rig.config.to_string();
    let lines = config.lines().filter(|line| !line.starts_with("backends"));
    format!("{}\nbackends = {backends:?}", Vec::from_iter(lines).join("\n"))
}

/// Three backends serve, and `web.test` names the first two.
fn start() -> Result<(Rig, NameServer)> {
    let rig = Rig::start(Config::new(3))?;
    let server = NameServer::start(&rig.lab, &["10.0.0.11", "10.0.0.12"])?;
    ask_the_router(&rig.lab)?;
    rig.turnout.reload(&file(&rig, &["web.test"]))?;
    expect_reached(&rig, &[1, 2])?;
    Ok((rig, server))
}

fn expect_reached(rig: &Rig, backends: &[u8]) -> Result<()> {
    let names = Vec::from_iter(backends.iter().map(|number| format!("10.0.0.1{number}")));
    wait_for_backends(&rig.turnout, SERVICE_NAME, &names, has_slots)?;
    assert_eq!(rig.reached()?, backends);
    Ok(())
}

fn wait_for_failure(rig: &Rig) -> Result<()> {
    wait_until("a lookup fails", || Ok(rig.turnout.log().contains("cannot find web.test")))
}

#[test]
fn each_address_of_either_family_is_a_backend_with_the_names_port() -> Result<()> {
    let lab = Lab::new(2)?;
    let _nginx =
        [lab.backends[0].start_nginx_on(&[8080])?, lab.backends[1].start_nginx_on(&[8080])?];
    let _server = NameServer::start(&lab, &["10.0.0.11", "fd00::12"])?;
    ask_the_router(&lab)?;
    let file = format!(
        "interface = 'lan0'\n[service.web]\nlisten = '{WEB}'\nforward = 'full-nat'\n\
         backends = ['web.test:8080']\ncheck = {{ type = 'tcp', {FAST} }}"
    );
    let turnout = Turnout::started(&lab.balancer, &file)?;
    // Without waiting: the file is in force only once its names are resolved.
    let spread = lab.client.spread(WEB, 60)?;
    assert_eq!(Vec::from_iter(spread.into_keys()), ["web-1", "web-2"]);
    let names = ["10.0.0.11:8080", "[fd00::12]:8080"];
    wait_for_backends(&turnout, "web", &names, |backend| backend["state"] == "up")
}

#[test]
fn a_changed_answer_is_followed_and_an_address_that_went_drains() -> Result<()> {
    let (rig, mut server) = start()?;
    let (leaving, staying) = split(rig.open(Transport::Tcp, 40)?, 1);
    server.answer(&["10.0.0.12", "10.0.0.13"])?;
    expect_reached(&rig, &[2, 3])?;
    assert_eq!(rig.turnout.backend(SERVICE_NAME, "10.0.0.11")?["state"], "draining");
    all_talk(leaving.iter().chain(&staying))
}

#[test]
fn an_answer_is_followed_on_a_host_that_would_refuse_a_reload() -> Result<()> {
    let lab = Lab::new(2)?;
    let mut server = NameServer::start(&lab, &["10.0.0.11"])?;
    ask_the_router(&lab)?;
    let file = format!(
        "interface = 'lan0'\n[service.web]\nlisten = '{}:40000'\nforward = 'l2'\n\
         backends = 'web.test'\ncheck = 'none'",
        lab.balancer.address.v4
    );
    let turnout = Turnout::started(&lab.balancer, &file)?;
    lab.balancer.set_sysctl("ipv4/ip_local_port_range", "40000 41023")?;
    assert_refused(&turnout.try_run("reload")?, &["ip_local_port_range"]);
    server.answer(&["10.0.0.12"])?;
    wait_for_backends(&turnout, "web", &["10.0.0.12"], has_slots)
}

#[test]
fn a_failed_lookup_keeps_the_last_answer_even_through_a_restart() -> Result<()> {
    let (mut rig, mut server) = start()?;
    let held = rig.open(Transport::Tcp, 40)?;
    // First there is no such name, and then no server.
    server.answer(&[])?;
    wait_for_failure(&rig)?;
    assert_eq!(rig.reached()?, [1, 2]);
    drop(server);
    rig.restart()?;
    assert_eq!(rig.reached()?, [1, 2]);
    wait_for_failure(&rig)?;
    rig.turnout.run("reload")?;
    assert_eq!(rig.reached()?, [1, 2]);
    all_talk(&held)?;

    let _server = NameServer::start(&rig.lab, &["10.0.0.12"])?;
    expect_reached(&rig, &[2])
}

#[test]
fn a_reload_with_a_name_that_does_not_resolve_changes_nothing() -> Result<()> {
    let (rig, mut server) = start()?;
    let held = rig.open(Transport::Tcp, 40)?;
    let shares = || -> Result<Vec<_>> {
        let service = rig.service()?;
        Ok(items(&service["backends"])
            .filter(|backend| has_slots(backend))
            .map(|backend| (backend["name"].clone(), backend["slots"].clone()))
            .collect())
    };
    let before = shares()?;
    rig.turnout.write(&file(&rig, &["10.0.0.13", "absent.test"]))?;
    assert_refused(&rig.turnout.try_run("reload")?, &["absent.test"]);
    assert_eq!(shares()?, before);
    assert_eq!(rig.reached()?, [1, 2]);
    all_talk(&held)?;

    // The name that the refused file left out is still followed.
    server.answer(&["10.0.0.12"])?;
    expect_reached(&rig, &[2])
}

#[test]
fn answers_that_keep_changing_do_not_hold_up_a_reload() -> Result<()> {
    let lab = Lab::new(2)?;
    let mut server = NameServer::start(&lab, &["10.0.0.11"])?;
    ask_the_router(&lab)?;
    let file = |backends| {
        format!(
            "interface = 'lan0'\n[service.web]\nlisten = '{WEB}'\nforward = 'l2'\n\
             backends = [{backends}]\ncheck = 'none'"
        )
    };
    let turnout = Turnout::started(&lab.balancer, &file("'web.test'"))?;
    // The kernel then never gives up on the absent backend, so only the deadline ends the wait.
    lab.balancer.set_sysctl("ipv4/neigh/lan0/retrans_time_ms", "600000")?;
    thread::scope(|scope| {
        let reload = scope.spawn(|| turnout.reload(&file("'web.test', '10.0.0.99'")));
        for last in 100..250 {
            if reload.is_finished() {
                return reload.join().unwrap().map(drop);
            }
            server.answer(&["10.0.0.11", &format!("10.0.0.{last}")])?;
            thread::sleep(Duration::from_millis(100));
        }
        anyhow::bail!("the reload waited for as long as the answers changed")
    })
}

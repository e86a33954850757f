//! Stock servers on ports of their own, and the README's example.
//!
//! `client -- router -- balancer, web-1, web-2`

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use xtask::lab::{Family, Lab, Node, SERVICE, Subnet, Turnout};

use crate::support::modes::Mode;

#[test]
fn the_readmes_first_example_works_as_written() -> Result<()> {
    let readme = include_str!("../../../../README.md");
    let example = readme.split("```toml\n").nth(1).and_then(|rest| rest.split_once("```"));
    let (example, _) = example.context("the README has no example")?;
    assert!(example.contains("\"full-nat\""), "{example}");

    let lab = Lab::new(2)?;
    let _servers =
        [lab.backends[0].start_nginx_on(&[8080])?, lab.backends[1].start_nginx_on(&[8080])?];
    lab.balancer.run("ip link set lan0 down")?;
    lab.balancer.run("ip link set lan0 name eth0 up")?;
    lab.balancer.run("ip route replace default via 10.0.0.1")?;
    let turnout = Turnout::started(&lab.balancer, example)?;
    for backend in ["10.0.0.11:8080", "10.0.0.12:8080"] {
        turnout.wait_for_state("web", backend, "up")?;
    }
    let spread = lab.client.spread(Subnet::NEAR.balancer().port(Family::V4, 80), 60)?;
    assert_eq!(Vec::from_iter(spread.into_keys()), ["web-1", "web-2"]);
    Ok(())
}

#[test]
fn backends_on_one_host_are_used_and_checked_apart() -> Result<()> {
    let (lab, mode) = (Lab::new(1)?, Mode::FULL_4);
    let _nginx = lab.backends[0].start_nginx_on(&[8080, 8081])?;
    let web = mode.table("web", &[mode.web().to_string()], &lab.backends, &[8080, 8081, 8082]);
    let turnout = Turnout::started(&lab.balancer, &format!("interface = 'lan0'\n{web}"))?;
    for (port, state) in [(8080, "up"), (8081, "up"), (8082, "down")] {
        turnout.wait_for_state("web", &format!("10.0.0.11:{port}"), state)?;
    }
    let reached = || -> Result<BTreeSet<String>> {
        let answers =
            lab.client.curl(&format!("-H Connection:close http://{}/echo?[1-60]", mode.web()))?;
        Ok(answers.lines().filter_map(|line| line.rsplit(' ').next()).map(Into::into).collect())
    };
    assert_eq!(Vec::from_iter(reached()?), ["8080", "8081"]);

    turnout.run("drain 10.0.0.11:8080")?;
    assert_eq!(Vec::from_iter(reached()?), ["8081"]);
    Ok(())
}

#[test]
fn a_backend_without_a_port_gets_the_clients() -> Result<()> {
    let lab = Lab::new(1)?;
    let _nginx = lab.backends[0].start_nginx_on(&[8080, 8081])?;
    let config = "interface = 'lan0'\n[service.web]\nlisten = '192.0.2.10:8080-8081'\n\
                  forward = 'full-nat'\nbackends = '10.0.0.11'";
    let _turnout = Turnout::started(&lab.balancer, config)?;
    for port in [8080, 8081] {
        let answer = lab.client.curl(&format!("http://192.0.2.10:{port}/echo"))?;
        assert!(answer.ends_with(&format!(" {port}")), "{answer}");
    }
    Ok(())
}

#[test]
fn redis_serves_both_families() -> Result<()> {
    let lab = Lab::new(1)?;
    let redis = "redis-server --port 6380 --protected-mode no --save '' --dir /run/lab";
    let _redis = lab.backends[0].start_server(redis, 6380)?;
    let listens = Family::BOTH.map(|family| SERVICE.port(family, 6379).to_string());
    let service = Mode::FULL_4.table("redis", &listens, &lab.backends, &[6380]);
    let _turnout = Turnout::started(&lab.balancer, &format!("interface = 'lan0'\n{service}"))?;

    for family in Family::BOTH {
        let host = SERVICE.of(family);
        lab.client.run(&format!("redis-benchmark -h {host} -t incr -n 2000 -c 20 -q"))?;
    }
    let total = lab.client.run(&format!("redis-cli -h {} get counter:__rand_int__", SERVICE.v4))?;
    assert_eq!(total.trim(), "4000");
    Ok(())
}

#[test]
fn dns_is_answered_over_udp_and_tcp() -> Result<()> {
    let lab = Lab::new(2)?;
    let serve = |node: &Node| {
        let options = "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --port 5353";
        node.start_server(&format!("dnsmasq {options} --txt-record who.test,{}", node.name), 5353)
    };
    let _servers = [serve(&lab.backends[0])?, serve(&lab.backends[1])?];
    let listens = Family::BOTH.map(|family| SERVICE.port(family, 53));
    let listens = listens.map(|listen| [format!("{listen}/udp"), listen.to_string()]).concat();
    let service = Mode::FULL_4.table("dns", &listens, &lab.backends, &[5353]);
    let mut turnout = Turnout::new(&lab.balancer);

    for keys in ["", "idle_timeout = { udp = '0s' }"] {
        turnout.kill();
        turnout.write(&format!("interface = 'lan0'\n{service}{keys}"))?;
        turnout.start()?;
        for (family, transport) in
            Family::BOTH.into_iter().flat_map(|f| [(f, "+notcp"), (f, "+tcp")])
        {
            let (server, questions) = (SERVICE.of(family), "who.test TXT ".repeat(40));
            let answers = lab
                .client
                .run(&format!("dig -r @{server} +short +tries=1 {transport} {questions}"))?;
            assert_eq!(answers.lines().count(), 40, "{answers}");
            assert_eq!(BTreeSet::from_iter(answers.lines()), ["\"web-1\"", "\"web-2\""].into());
        }
    }
    Ok(())
}

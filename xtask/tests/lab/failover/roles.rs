//! `failover` with checks that ask each server for its role.

use anyhow::Result;
use xtask::lab::{Family, Lab, Process, Turnout};

use super::{
    assert_refuses,
    redis::{self, Client, PORT, WRITES},
    wait_for_primary,
};
use crate::{
    checks::{FAST, expect},
    support::{
        farm::{Farm, WEB, service},
        modes::Mode,
    },
};

/// Two Redis servers, of which the second in the file starts as the primary.
struct Pair {
    turnout: Turnout,
    servers: Vec<Process>,
    lab: Lab,
}

impl Pair {
    fn start(check_keys: &str) -> Result<Self> {
        let lab = Lab::new(2)?;
        let primary = redis::start(&lab.backends[1], None, None)?;
        let replica = redis::start(&lab.backends[0], Some(&lab.backends[1]), None)?;
        let table = Mode::FULL_4.table("writes", &[WRITES.to_string()], &lab.backends, &[PORT]);
        let file = format!(
            "interface = 'lan0'\n{table}scheduler = 'failover'\n\
             check = {{ type = 'redis', role = 'primary', {check_keys} {FAST} }}"
        );
        let turnout = Turnout::started(&lab.balancer, &file)?;
        Ok(Self { turnout, servers: vec![replica, primary], lab })
    }

    fn server(&self, index: usize) -> Result<Client> {
        Client::local(&self.lab.backends[index], PORT, None)
    }

    /// Returns the connection that wrote.
    fn expect_primary(&self, index: usize) -> Result<Client> {
        let node = &self.lab.backends[index];
        wait_for_primary(&self.turnout, "writes", Some(&redis::backend(node)))?;
        let (connection, server) = redis::write(&self.lab.client, None)?;
        assert_eq!(server, node.name);
        Ok(connection)
    }

    fn expect_none(&self) -> Result<()> {
        wait_for_primary(&self.turnout, "writes", None)?;
        assert_refuses(&self.lab.client, WRITES)
    }
}

#[test]
fn writes_follow_a_swap_of_roles_and_never_reach_a_replica() -> Result<()> {
    let pair = Pair::start("")?;
    for (old, new) in [(1, 0), (0, 1)] {
        let mut idle = pair.expect_primary(old)?;
        pair.server(old)?.follow(&pair.lab.backends[new])?;
        pair.expect_none()?;
        idle.wait_for_reset()?;
        pair.server(new)?.ask("REPLICAOF NO ONE")?;
        pair.expect_primary(new)?;
    }
    Ok(())
}

#[test]
fn of_two_that_claim_the_role_the_incumbent_keeps_it() -> Result<()> {
    let mut pair = Pair::start("")?;
    let mut held = pair.expect_primary(1)?;
    pair.server(0)?.ask("REPLICAOF NO ONE")?;
    expect(&pair.turnout, "writes", &redis::backend(&pair.lab.backends[0]), "up")?;
    pair.expect_primary(1)?;
    pair.turnout.kill();
    pair.turnout.start()?;
    pair.expect_primary(1)?;
    held.ask("INCR visits")?;

    drop(pair.servers.pop());
    pair.expect_primary(0).map(drop)
}

#[test]
fn min_replicas_refuses_writes_while_the_replica_is_gone() -> Result<()> {
    let mut pair = Pair::start("min_replicas = 1,")?;
    let mut held = pair.expect_primary(1)?;
    drop(pair.servers.remove(0));
    pair.expect_none()?;
    assert!(held.ask("INCR visits").is_err());
    assert_eq!(pair.server(1)?.ask("GET visits")?, "1");

    let _replica = redis::start(&pair.lab.backends[0], Some(&pair.lab.backends[1]), None)?;
    pair.expect_primary(1).map(drop)
}

#[test]
fn http_finds_the_primary_as_patroni_shows_it() -> Result<()> {
    const LEADER: &str = "/run/lab/leader";
    let api = format!(
        "server {{ listen 8008; location = /primary {{ if (-f {LEADER}) {{ return 200; }} \
         return 503; }} }}"
    );
    let farm = Farm::serving(Lab::new(3)?, |node| node.start_nginx_with(&[80], &api))?;
    let file = format!(
        "interface = 'lan0'\n{}scheduler = 'failover'\n\
         check = {{ type = 'http', port = 8008, path = '/primary', {FAST} }}",
        service("db", &WEB.to_string(), "l2", &farm.backends, Family::V4)
    );
    let turnout = Turnout::started(&farm.balancer, &file)?;
    for leader in [1, 2, 0].map(|index| &farm.backends[index]) {
        wait_for_primary(&turnout, "db", None)?;
        assert_refuses(&farm.client, WEB)?;
        leader.write(LEADER, "")?;
        wait_for_primary(&turnout, "db", Some(&leader.name))?;
        assert_eq!(farm.answering(WEB)?, [leader.name.as_str()]);
        leader.run(&format!("rm {LEADER}"))?;
    }
    Ok(())
}

//! Following Redis Sentinel. `web-1` starts as the primary and `web-2` and `web-3` as replicas,
//! each beside a sentinel. `web-4` is spare.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use xtask::lab::{Family, Lab, Node, Process, Turnout, wait_until};

use super::{
    assert_refuses, has_slots,
    redis::{self, Client, PORT, Password, READS, WRITES},
    wait_for_backends, wait_for_primary,
};
use crate::{checks::expect, connections::rig::Background};

const SENTINEL_PORT: u16 = 26379;
/// From the first sentinel's `+switch-master` to the first write on the new primary.
const LONGEST_GAP: Duration = Duration::from_secs(1);

struct Group {
    turnout: Turnout,
    servers: Vec<Process>,
    sentinels: Vec<Process>,
    password: Password,
    lab: Lab,
}

impl Group {
    fn start(password: Password) -> Result<Self> {
        let lab = Lab::new(4)?;
        let (nodes, primary) = (&lab.backends[..3], &lab.backends[0]);
        let mut servers = vec![redis::start(primary, None, password)?];
        for node in &nodes[1..] {
            servers.push(redis::start(node, Some(primary), password)?);
        }
        let sentinels = nodes.iter().map(|node| start_sentinel(node, primary, password));
        let sentinels = sentinels.collect::<Result<_>>()?;
        for node in nodes {
            let mut sentinel = Client::local(node, SENTINEL_PORT, password)?;
            // Or a new replica would go unnoticed for ten seconds.
            sentinel.ask("SENTINEL DEBUG info-period 1000")?;
            wait_until("the sentinel knows the others", || {
                Ok(sentinel.ask("INFO sentinel")?.contains("slaves=2,sentinels=3"))
            })?;
        }

        let listed = nodes.iter().map(|it| it.address.port(Family::V4, SENTINEL_PORT).to_string());
        let mut keys = format!("nodes = {:?}, master = 'shop'", Vec::from_iter(listed));
        if let Some(password) = password {
            lab.balancer.write("/run/lab/password", format!("{password}\n"))?;
            keys += ", password_file = 'password'";
        }
        // No `check`: the times must hold with the one that is implied.
        let service = |name, listen, role| {
            format!(
                "[service.{name}]\nlisten = '{listen}'\nforward = 'full-nat'\n\
                 sentinel = {{ {keys}, role = '{role}' }}\n"
            )
        };
        let services = service("writes", WRITES, "primary") + &service("reads", READS, "replica");
        let turnout = Turnout::started(&lab.balancer, &format!("interface = 'lan0'\n{services}"))?;
        let group = Self { turnout, servers, sentinels, password, lab };
        group.expect_primary(0)?;
        Ok(group)
    }

    fn node(&self, index: usize) -> &Node {
        &self.lab.backends[index]
    }

    fn local(&self, index: usize, port: u16) -> Result<Client> {
        Client::local(self.node(index), port, self.password)
    }

    /// Returns the connection that wrote.
    fn expect_primary(&self, index: usize) -> Result<Client> {
        wait_for_primary(&self.turnout, "writes", Some(&redis::backend(self.node(index))))?;
        let (connection, server) = redis::write(&self.lab.client, self.password)?;
        assert_eq!(server, self.node(index).name);
        Ok(connection)
    }

    fn expect_none(&self) -> Result<()> {
        wait_for_primary(&self.turnout, "writes", None)?;
        assert_refuses(&self.lab.client, WRITES)
    }

    fn expect_readers(&self, indexes: &[usize]) -> Result<()> {
        let nodes = || indexes.iter().map(|index| self.node(*index));
        let backends = Vec::from_iter(nodes().map(redis::backend));
        // A service that is down spreads its slots too.
        let reads = |it: &_| has_slots(it) && it["state"] == "up";
        wait_for_backends(&self.turnout, "reads", &backends, reads)?;
        let read = |_| Client::connect(READS, self.password)?.server();
        let reached: BTreeSet<_> = self.lab.client.enter(|| (0..60).map(read).collect())?;
        assert_eq!(reached, nodes().map(|node| node.name.clone()).collect());
        Ok(())
    }

    /// Returns once it has written for a while.
    fn start_writer(&self) -> Result<Background<Writer>> {
        let state = Writer { password: self.password, ..Writer::default() };
        let pause = Duration::from_millis(5);
        let writer = Background::start(&self.lab.client, pause, state, Writer::step);
        write_more(&writer)?;
        Ok(writer)
    }

    /// Waits for Sentinel to replace `web-1`, and returns the new primary once it takes writes.
    fn expect_switch(&self, writer: &Background<Writer>) -> Result<usize> {
        let has_switched = |sentinel: &Process| sentinel.log().contains("+switch-master");
        wait_until("a sentinel switches", || Ok(self.sentinels.iter().any(has_switched)))?;
        let (switched, mut first) = (Instant::now(), None);
        wait_until("writes resume", || {
            first = writer.state().writes.iter().find(|(_, server)| server != "web-1").cloned();
            Ok(first.is_some())
        })?;
        let (resumed, server) = first.context("no write")?;
        let gap = resumed.saturating_duration_since(switched);
        println!("writes resumed {gap:?} after the switch");
        assert!(gap < LONGEST_GAP, "writes resumed after {gap:?}");
        self.lab.backends.iter().position(|node| node.name == server).context("no such node")
    }

    /// Since the writer left `web-1`, only `primary` has answered it, and none as a replica.
    fn assert_stayed(&self, writer: Background<Writer>, primary: usize) -> Result<()> {
        write_more(&writer)?;
        let writer = writer.stop()?;
        let mut servers = Vec::from_iter(writer.writes.iter().map(|(_, server)| server));
        servers.dedup();
        assert_eq!(servers, ["web-1", self.node(primary).name.as_str()]);
        assert!(!writer.errors.iter().any(|it| it.contains("READONLY")), "{:?}", writer.errors);
        Ok(())
    }
}

fn start_sentinel(node: &Node, primary: &Node, password: Password) -> Result<Process> {
    // Any shorter, and a busy machine has failovers of its own. A tied election is held again
    // after twice the timeout.
    let mut file = format!(
        "port {SENTINEL_PORT}\nprotected-mode no\ndir /run/lab\n\
         sentinel monitor shop {} {PORT} 2\n\
         sentinel down-after-milliseconds shop 1500\nsentinel failover-timeout shop 3000\n",
        primary.address.v4
    );
    if let Some(password) = password {
        file += &format!("requirepass {password}\nsentinel auth-pass shop {password}\n");
    }
    node.write("/run/lab/sentinel.conf", file)?;
    node.start_server("redis-server /run/lab/sentinel.conf --sentinel", SENTINEL_PORT)
}

/// Keeps its connection for as long as it can, as an application's pool does.
#[derive(Default)]
struct Writer {
    password: Password,
    connection: Option<(Client, String)>,
    /// When each was acknowledged, and by whom.
    writes: Vec<(Instant, String)>,
    errors: BTreeSet<String>,
}

impl Writer {
    fn step(&mut self) -> Result<()> {
        if let Err(error) = self.write() {
            self.errors.insert(error.to_string());
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let (mut client, server) = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let mut client = Client::connect(WRITES, self.password)?;
                let server = client.server()?;
                (client, server)
            }
        };
        client.ask("INCR writes")?;
        self.writes.push((Instant::now(), server.clone()));
        self.connection = Some((client, server));
        Ok(())
    }
}

fn write_more(writer: &Background<Writer>) -> Result<()> {
    let enough = writer.state().writes.len() + 50;
    wait_until("the client writes", || Ok(writer.state().writes.len() >= enough))
}

/// The node silently loses the packets that it receives and that match `rule`.
fn lose(node: &Node, rule: &str) -> Result<()> {
    let chain = "chain some { type filter hook input priority 0;";
    node.run(&format!("nft 'table ip loss {{ {chain} {rule} drop; }}; }}'")).map(drop)
}

fn heal(node: &Node) -> Result<()> {
    node.run("nft delete table ip loss").map(drop)
}

fn from(node: &Node) -> String {
    format!("ip saddr {}", node.address.v4)
}

fn writes_follow_when_the_primary_is_killed(password: Password) -> Result<Group> {
    let mut group = Group::start(password)?;
    group.expect_readers(&[1, 2])?;
    let writer = group.start_writer()?;
    drop(group.servers.remove(0));
    let primary = group.expect_switch(&writer)?;
    group.expect_readers(&[3 - primary])?;

    // It comes back believing that it is still the primary, until the sentinels tell it.
    group.servers.push(redis::start(group.node(0), None, password)?);
    write_more(&writer)?;
    group.expect_primary(primary)?;
    group.assert_stayed(writer, primary)?;
    Ok(group)
}

#[test]
fn a_killed_primary_is_replaced() -> Result<()> {
    writes_follow_when_the_primary_is_killed(None).map(drop)
}

#[test]
fn a_killed_primary_is_replaced_with_passwords() -> Result<()> {
    let group = writes_follow_when_the_primary_is_killed(Some("hunter2"))?;
    assert!(!(group.turnout.log() + &group.turnout.status()?.to_string()).contains("hunter"));
    Ok(())
}

#[test]
fn a_primary_that_is_cut_off_with_one_sentinel_gets_no_more_writes() -> Result<()> {
    let mut group = Group::start(None)?;
    let (writer, mut idle) = (group.start_writer()?, group.expect_primary(0)?);
    for other in [1, 2] {
        lose(group.node(0), &from(group.node(other)))?;
        lose(group.node(other), &from(group.node(0)))?;
    }
    let primary = group.expect_switch(&writer)?;
    let mut old = group.local(0, PORT)?;
    let last = old.ask("GET writes")?;
    idle.wait_for_reset()?;

    // Nor does a new controller fall for the minority.
    group.turnout.kill();
    group.turnout.start()?;
    group.expect_primary(primary)?;
    group.assert_stayed(writer, primary)?;
    assert_eq!(old.ask("GET writes")?, last);
    assert!(old.ask("ROLE")?.starts_with("master"));
    let named = group.local(0, SENTINEL_PORT)?.ask("SENTINEL GET-MASTER-ADDR-BY-NAME shop")?;
    assert_eq!(named, format!("{} {PORT}", group.node(0).address.v4));
    Ok(())
}

#[test]
fn reads_spread_over_the_replicas_that_are_in_step() -> Result<()> {
    let group = Group::start(None)?;
    group.expect_readers(&[1, 2])?;
    let (primary, new) = (group.node(0), group.node(3));
    let _replica = redis::start(new, Some(primary), None)?;
    group.expect_readers(&[1, 2, 3])?;

    // By port, or it would not hear the sentinel beside the primary either.
    lose(new, &format!("{} tcp sport {PORT}", from(primary)))?;
    group.local(3, PORT)?.ask("CLIENT KILL TYPE master")?;
    expect(&group.turnout, "reads", &redis::backend(new), "its link to the primary is down")?;
    group.expect_readers(&[1, 2])?;
    heal(new)?;
    group.expect_readers(&[1, 2, 3])
}

#[test]
fn writes_are_refused_while_most_sentinels_are_out_of_reach() -> Result<()> {
    let group = Group::start(None)?;
    let mut idle = group.expect_primary(0)?;
    let questions = format!("{} tcp dport {SENTINEL_PORT}", from(&group.lab.balancer));
    for index in [1, 2] {
        lose(group.node(index), &questions)?;
    }
    group.expect_none()?;
    idle.wait_for_reset()?;
    heal(group.node(1))?;
    group.expect_primary(0).map(drop)
}

#[test]
fn writes_are_refused_while_the_sentinels_are_split() -> Result<()> {
    let mut group = Group::start(None)?;
    let _stranger = redis::start(group.node(3), None, None)?;
    let mut dissenter = group.local(1, SENTINEL_PORT)?;
    let mut monitor = |node: &Node| {
        dissenter.ask("SENTINEL REMOVE shop")?;
        dissenter.ask(&format!("SENTINEL MONITOR shop {} {PORT} 2", node.address.v4))
    };
    monitor(group.node(3))?;
    drop(group.sentinels.pop());
    group.expect_none()?;
    monitor(group.node(0))?;
    group.expect_primary(0).map(drop)
}

//! A `failover` service changes its primary while a member is cut off, frozen or dead. That member
//! goes on announcing, and the old primary goes on taking writes, so only the fence keeps them apart.

use anyhow::{Context, Result, ensure};
use xtask::lab::{Family, Lab, Node, Process, SERVICE, Signal, Site, wait_until};

use super::history::{PORT, Writes, expect_one_leader_at_a_time};
use crate::{
    cluster::filter,
    support::{farm::service, json::number},
};

const REFUSE_CHECKS: &str = "tcp dport 80 reject with tcp reset";

struct Rig {
    writes: Writes,
    /// The backends take their turns in order.
    primary: usize,
    site: Site,
    _servers: Vec<Process>,
}

#[test]
fn there_are_never_two_leaders_or_two_primaries() -> Result<()> {
    let mut rig = Rig::start()?;
    let (nodes, etcd) = (rig.site.cluster.nodes.clone(), rig.site.cluster.etcd_nodes.clone());

    // The leader and one server of etcd are on the small side of a partition.
    let leader = rig.site.leader()?;
    let small = [&nodes[leader], &etcd[2]];
    let large: Vec<_> = rig.others(leader).into_iter().chain(&etcd[..2]).cloned().collect();
    let large: Vec<_> = large.iter().collect();
    small.iter().try_for_each(|node| filter(node, &large, "drop"))?;
    large.iter().try_for_each(|node| filter(node, &small, "drop"))?;
    rig.fail_over_without(leader)?;
    small.iter().chain(&large).try_for_each(|node| filter(node, &[], "drop"))?;
    rig.expect_back(leader).context("after a partition")?;

    let leader = rig.site.leader()?;
    rig.site.cluster.members[leader].signal(Signal::SIGSTOP)?;
    rig.fail_over_without(leader)?;
    rig.site.cluster.members[leader].signal(Signal::SIGCONT)?;
    rig.expect_back(leader).context("after a pause")?;

    let follower = (rig.site.leader()? + 1) % nodes.len();
    rig.site.cluster.members[follower].kill();
    rig.fail_over_without(follower)?;
    rig.site.cluster.members[follower].start()?;
    rig.expect_back(follower).context("after a crash")?;

    rig.writes.expect_one_primary_at_a_time()?;
    let leaders = expect_one_leader_at_a_time(&rig.site.cluster.etcd)?;
    ensure!(leaders >= 3, "only {leaders} leaders wrote");
    Ok(())
}

impl Rig {
    fn start() -> Result<Self> {
        let lab = Lab::new(4)?;
        let serve = |backend: &Node| backend.hold(SERVICE).and_then(|()| backend.start_nginx());
        let _servers = lab.backends.iter().map(serve).collect::<Result<_>>()?;
        let listen = format!("{}:{PORT}/udp", SERVICE.v4);
        let family = Family::V4;
        let services = service("db", &listen, "l2", &lab.backends, family)
            + "scheduler = 'failover'\n\
               check = { type = 'tcp', port = 80, interval = '200ms', timeout = '20s', fall = 1 }\n";
        // The other family is there for the router's sake.
        let other = service("six", &format!("[{}]:80", SERVICE.v6), "l2", &lab.backends, family);
        let site = Site::start(lab)?;
        site.cluster.apply(&(services + &other + "check = 'none'"))?;
        site.wait_until_whole()?;
        let writes = Writes::start(&site.cluster.lab)?;
        writes.wait_for(0)?;
        Ok(Self { writes, primary: 0, site, _servers })
    }

    fn others(&self, member: usize) -> Vec<&Node> {
        let nodes = self.site.cluster.nodes.iter().enumerate();
        nodes.filter(|(index, _)| *index != member).map(|(_, node)| node).collect()
    }

    /// The primary fails the others' checks, while those of `member` would pass.
    fn fail_over_without(&mut self, member: usize) -> Result<()> {
        let primary = &self.site.cluster.lab.backends[self.primary];
        filter(primary, &self.others(member), REFUSE_CHECKS)?;
        self.primary += 1;
        self.writes.wait_for(self.primary)?;
        // Time for each flow through `member` to show where it goes.
        self.writes.wait_for_round()
    }

    /// It dropped writes while it was away, and now sends them to the new primary.
    fn expect_back(&self, member: usize) -> Result<()> {
        let turnout = &self.site.cluster.members[member];
        let primary = &self.site.cluster.lab.backends[self.primary].name;
        wait_until("it forwards again", || Ok(turnout.backend("db", primary)?["packets"] != 0))?;
        ensure!(number(&turnout.service("db")?["drops"]["fenced"])? > 0, "it fenced nothing");
        // Or its turn could come again.
        let old = &self.site.cluster.lab.backends[self.primary - 1];
        filter(old, &Vec::from_iter(&self.site.cluster.nodes), REFUSE_CHECKS)?;
        self.site.wait_until_whole()
    }
}

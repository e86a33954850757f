//! Two thousand connections keep talking through all that may befall a site, and none breaks.
//!
//! They open between the events, since one that is milliseconds old may be lost when it changes
//! balancer. After each change of backends more open, and those depend on shared entries.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::lab::{SERVICE, Signal, Site, Turnout, wait_until};

use crate::{
    connections::rig::{
        Config, Conversation, Crowd, HEALTH_PORT, SERVICE_NAME, Servers, Transport, name, open,
        serving_lab,
    },
    support::json::{items, number},
};

const HELD: usize = 2_000;
const NEWCOMERS: usize = 300;

struct Rig {
    crowd: Crowd,
    config: Config,
    site: Site,
    servers: Servers,
}

#[test]
fn connections_outlast_a_death_a_newcomer_and_a_drain() -> Result<()> {
    let mut rig = Rig::start()?;
    rig.change(|config| config.without(1).weigh(5, 2))?;
    rig.open_more()?;
    let victim = (rig.site.leader()? + 1) % 3;
    rig.site.cut_power(victim)?;
    rig.expect_unbroken("a change of backends, and then a death")?;

    // It has never listed web-1, and has seen none of the connections open.
    rig.site.power_on(victim)?;
    rig.expect_unbroken("a balancer's joining")?;

    rig.member(0).run("drain web-2")?;
    rig.open_more()?;
    rig.member(0).run("drain --self --wait --idle 500ms --timeout 60s")?;
    rig.site.router.wait_for_paths(SERVICE, &[1, 2])?;
    rig.expect_round("drain --self")?;
    rig.member(0).run("enable --self")?;
    rig.expect_unbroken("enable --self")?;
    without_sync_the_first_of_these_breaks_connections(rig)
}

fn without_sync_the_first_of_these_breaks_connections(mut rig: Rig) -> Result<()> {
    rig.crowd = Crowd::empty(&rig.site.cluster.lab.client, Duration::from_secs(1))?;
    for member in rig.site.live() {
        rig.member(member).reload(&rig.site.file(member).replace(Site::SYNC, ""))?;
    }
    rig.change(|config| config.weigh(6, 10))?;
    let opened = open(&rig.site.cluster.lab.client, Transport::Tcp, NEWCOMERS)?;
    opened.iter().try_for_each(Conversation::talk)?;
    rig.site.cut_power(2)?;
    rig.site.router.wait_for_paths(SERVICE, &[0, 1])?;
    let broken = opened.iter().filter(|conversation| conversation.talk().is_err()).count();
    eprintln!("without [sync], {broken} of {NEWCOMERS} broke");
    ensure!(broken > 0, "nothing broke, so the rest of this test shows nothing");
    Ok(())
}

#[test]
fn connections_outlast_restarts_the_leader_and_etcd() -> Result<()> {
    let mut rig = Rig::start()?;
    rig.change(|config| config.without(1).weigh(5, 2))?;
    rig.open_more()?;
    // By the end, no data plane is one that saw a connection open.
    for member in rig.site.live() {
        let turnout = &mut rig.site.cluster.members[member];
        turnout.signal(Signal::SIGTERM)?;
        turnout.finish()?;
        turnout.start()?;
        assert_eq!(turnout.status()?["standing"]["serving"], true);
        turnout.run("detach")?;
        turnout.finish()?;
        turnout.start()?;
        rig.expect_unbroken("a rolling restart")?;
    }

    let leader = rig.site.leader()?;
    rig.site.cut_power(leader)?;
    rig.fail(2)?;
    rig.expect_unbroken("the leader's death")?;
    rig.open_more()?;

    rig.site.cluster.etcd.kill(1);
    rig.site.cluster.etcd.kill(2);
    rig.wait_for_all("has lost its lease", |status| status["cluster"]["connected"] == false)?;
    rig.fail(3)?;
    rig.open_more()?;
    rig.site.power_on(leader)?;
    rig.site.router.wait_for_paths(SERVICE, &[0, 1, 2])?;
    rig.expect_round("the loss of etcd's quorum, and a start without it")?;
    (1..3).try_for_each(|server| rig.site.cluster.etcd.restart(server))?;
    rig.expect_unbroken("the return of etcd")
}

impl Rig {
    fn start() -> Result<Self> {
        let check = format!(
            "{{ type = 'tcp', port = {HEALTH_PORT}, interval = '250ms', timeout = '3s', rise = 1, \
             fall = 2 }}"
        );
        let config = Config::new(6).without(5).without(6).set("check", check);
        let (lab, servers) = serving_lab(config.backends())?;
        let crowd = Crowd::empty(&lab.client, Duration::from_millis(20))?;
        let mut rig = Self { crowd, config, site: Site::start(lab)?, servers };
        rig.change(|config| config)?;
        rig.site.wait_until_whole()?;
        rig.crowd.hold(open(&rig.site.cluster.lab.client, Transport::Tcp, HELD)?);
        Ok(rig)
    }

    fn member(&self, member: usize) -> &Turnout {
        &self.site.cluster.members[member]
    }

    fn change(&mut self, change: impl FnOnce(Config) -> Config) -> Result<()> {
        self.config = change(self.config.clone());
        self.site.cluster.apply(&self.config.services())
    }

    /// The backend fails its check, and goes on serving.
    fn fail(&mut self, backend: u8) -> Result<()> {
        self.servers.set_health(backend, false)?;
        self.wait_for_all(&format!("has {} down", name(backend)), |status| {
            let mut backends = items(&status["services"][0]["backends"]);
            backends.any(|it| it["name"] == name(backend) && it["slots"] == 0)
        })
    }

    fn wait_for_all(&self, what: &str, test: impl Fn(&Value) -> bool) -> Result<()> {
        for member in self.site.live() {
            let mut status = Value::Null;
            wait_until(&format!("member {member} {what}"), || {
                status = self.member(member).status()?;
                Ok(test(&status))
            })
            .with_context(|| status.to_string())?;
        }
        Ok(())
    }

    /// Returns once every member has the entries of those that needed one.
    fn open_more(&self) -> Result<()> {
        let opened = open(&self.site.cluster.lab.client, Transport::Tcp, NEWCOMERS)?;
        let clients: BTreeSet<_> = opened.iter().map(|it| it.client.to_string()).collect();
        let tracked = |member| -> Result<BTreeSet<_>> {
            let list = self.member(member).json("flows")?;
            let all =
                items(&list["flows"]).filter_map(|flow| clients.get(flow["client"].as_str()?));
            Ok(all.collect())
        };
        let mut all = Vec::new();
        wait_until("the members have the same entries", || {
            all = self.site.live().into_iter().map(tracked).collect::<Result<_>>()?;
            Ok(all.iter().all(|entries| !entries.is_empty() && *entries == all[0]))
        })
        .with_context(|| {
            format!("they have {:?}", Vec::from_iter(all.iter().map(BTreeSet::len)))
        })?;
        self.crowd.hold(opened);
        Ok(())
    }

    /// With each live member carrying some of the connections.
    fn expect_unbroken(&self, event: &str) -> Result<()> {
        self.site.wait_until_whole().with_context(|| format!("after {event}"))?;
        let forwarded = |member| -> Result<u64> {
            let service = self.member(member).service(SERVICE_NAME)?;
            items(&service["backends"]).map(|backend| number(&backend["packets"])).sum()
        };
        let before = self.site.live().into_iter().map(|member| Ok((member, forwarded(member)?)));
        let before = before.collect::<Result<Vec<_>>>()?;
        self.expect_round(event)?;
        for (member, before) in before {
            ensure!(forwarded(member)? > before + 100, "after {event}, {member} carries nothing");
        }
        Ok(())
    }

    fn expect_round(&self, event: &str) -> Result<()> {
        let round = self.crowd.wait_for_round();
        let broken = self.crowd.broken();
        ensure!(broken.is_empty(), "{event} broke {}: {:?}", broken.len(), broken.first());
        round.with_context(|| format!("after {event}"))
    }
}

//! Members and servers of etcd that stop, and come back.

use anyhow::Result;
use serde_json::Value;
use xtask::lab::{Members, Node, Signal, Turnout, wait_until};

use super::{
    BACKENDS, Held, SHORT_LEASE, filter, leader, names, refuse, start, wait_for_status,
    wait_for_table, web,
};
use crate::support::json::number;

#[test]
fn a_cluster_outlasts_its_leader_and_etcd() -> Result<()> {
    let (mut rig, _servers) = start(SHORT_LEASE)?;
    rig.apply(&web(BACKENDS, ""))?;
    wait_for_table(&rig.members, &BACKENDS)?;

    a_deposed_leader_changes_nothing(&mut rig)?;
    members_leave_a_server_that_is_cut_off(&rig)?;
    members_go_on_without_etcd(&mut rig)
}

fn a_deposed_leader_changes_nothing(rig: &mut Members) -> Result<()> {
    let before =
        rig.wait_for("there is a leader", |it| it["leader"].is_string() && names(it).len() == 3)?;
    let old = leader(&before)?;
    rig.members[old].signal(Signal::SIGSTOP)?;
    // Its socket gets reports that call for a ruling, which is out of date when it wakes.
    refuse(&rig.lab.backends[0], &Vec::from_iter(&rig.nodes))?;
    let after = rig.wait_for("another leads", |it| {
        it["leader"].is_string() && it["leader"] != before["leader"]
    })?;
    let (other, epoch) = ((old + 1) % 3, number(&after["epoch"])?);
    wait_for_table(&rig.members[other..=other], &BACKENDS[1..])?;
    refuse(&rig.lab.backends[0], &[])?;
    wait_for_table(&rig.members[other..=other], &BACKENDS)?;

    rig.members[old].signal(Signal::SIGCONT)?;
    rig.wait_for("it has rejoined", |it| names(it).len() == 3 && it["tables_agree"] == true)?;
    let (node, etcdctl) = rig.etcd.client()?;
    let history =
        node.spawn(&format!("{etcdctl} watch --rev {epoch} --prefix /turnout/lab/v1/shared/"))?;
    rig.etcd.control("put /turnout/lab/v1/shared/the-end 1")?;
    wait_until("the history is read", || Ok(history.log().contains("the-end")))?;
    let log = history.log();
    let values = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let epochs: Vec<_> = values.filter_map(|value| value["epoch"].as_u64()).collect();
    assert!(epochs.len() >= 2 && epochs.iter().all(|signed| *signed >= epoch), "{log}");
    Ok(())
}

/// Members that were on it have watches that would just fall silent, and by the time that they
/// notice, the changes that they missed have been compacted.
fn members_leave_a_server_that_is_cut_off(rig: &Members) -> Result<()> {
    let peers = |node: &Node| node.run("ss -Htn state established sport = :2379");
    let mut used = None;
    for server in &rig.etcd_nodes[1..] {
        used = used.or(peers(server)?.contains("10.0.0.").then_some(server));
    }
    // The first stays, for `etcdctl`, even if every member has chosen it.
    let server = used.unwrap_or(&rig.etcd_nodes[1]);
    filter(server, &Vec::from_iter(&rig.etcd_nodes), "drop")?;
    rig.etcd.wait_for_quorum()?;
    wait_until("a drain goes through", || {
        Ok(rig.members[0].try_run("drain 10.0.0.13")?.code == Some(0))
    })?;
    rig.etcd.control(&format!("compact {}", rig.etcd.revision()?))?;
    wait_for_table(&rig.members, &BACKENDS[..2])?;
    filter(server, &[], "drop")
}

fn members_go_on_without_etcd(rig: &mut Members) -> Result<()> {
    let mut held = Held::open(&rig.lab.client)?;
    let name = held.ask()?;
    rig.etcd.kill(1);
    rig.etcd.kill(2);
    for member in &rig.members {
        wait_for_status(member, "its lease has run out", |it| it["cluster"]["connected"] == false)?;
    }
    assert_eq!(held.ask()?, name);

    refuse(&rig.lab.backends[0], &[&rig.nodes[1]])?;
    wait_for_table(&rig.members[1..2], &BACKENDS[1..2])?;
    wait_for_table(&rig.members[..1], &BACKENDS[..2])?;

    // As after a reboot, lb-3 has only its disk.
    rig.etcd.kill(0);
    rig.members[2].cut_power()?;
    rig.members[2].start()?;
    wait_for_table(&rig.members[2..], &BACKENDS[..2])?;
    assert!(
        rig.members[2].status()?["cluster"]["problems"].to_string().contains("cannot use etcd")
    );

    // A newcomer has nothing on its disk, and so must ask for no traffic.
    let newcomer = Turnout::started(&rig.lab.add_near("lb-4", 9)?, &rig.file("node = 'lb-4'"))?;
    assert_eq!(newcomer.status()?["standing"]["withheld"][0], "uninformed");

    (0..3).try_for_each(|server| rig.etcd.restart(server))?;
    wait_for_status(&newcomer, "it serves", |status| status["standing"]["serving"] == true)?;
    wait_for_table(&rig.members, &BACKENDS[..2])?;
    rig.wait_for("all are back", |it| names(it).len() == 4 && it["tables_agree"] == true)?;
    assert_eq!(held.ask()?, name);
    Ok(())
}

//! One member's check is a suspicion, and most members' checks are a verdict.

use anyhow::Result;
use serde_json::json;
use xtask::lab::{Family, Members, SERVICE, Signal, Turnout, wait_until};

use super::{
    BACKENDS, LONG_LEASE, leader, names, refuse, start, wait_for_status, wait_for_table, web,
};
use crate::support::{assert_refused, counters::kernel_counter, json::number};

#[test]
fn members_build_one_table_from_what_most_of_them_see() -> Result<()> {
    let (mut rig, _servers) = start(LONG_LEASE)?;
    assert_eq!(rig.members[2].status()?["services"], json!([]));
    rig.apply(&web(BACKENDS, ""))?;
    wait_for_table(&rig.members, &BACKENDS)?;
    assert_eq!(rig.lab.client.spread(SERVICE.port(Family::V4, 80), 100)?.len(), 3);

    it_takes_a_majority(&rig)?;
    checks_alone_write_nothing(&rig)?;
    an_unresolved_next_hop_is_a_suspicion(&rig)?;
    a_restart_changes_nothing(&mut rig)?;
    a_slow_start_is_shared(&rig)?;
    a_blind_member_withdraws_and_hands_over(&rig)?;

    two_with_one_name_are_both_told(&rig)?;

    rig.members[2].run("detach")?;
    rig.wait_for("lb-3 has left, long before its lease", |it| names(it) == ["lb-1", "lb-2"])?;
    Ok(())
}

fn wait_for_suspicion(rig: &Members, member: usize, backend: usize, word: &str) -> Result<()> {
    wait_for_status(&rig.members[member], "it suspects the backend", |status| {
        let suspicion = &status["services"][0]["backends"][backend]["suspicion"];
        suspicion.as_str().is_some_and(|text| text.contains(word))
    })
}

/// Until etcd has had a report with `word` in it.
fn wait_for_report(rig: &Members, node: &str, word: &str) -> Result<()> {
    let get = format!("get --prefix /turnout/lab/v1/reports/verdicts/{node}/");
    wait_until("it has reported", || Ok(rig.etcd.control(&get)?.contains(word)))
}

fn it_takes_a_majority(rig: &Members) -> Result<()> {
    let (backend, nodes) = (&rig.lab.backends[0], &rig.nodes);
    refuse(backend, &[&nodes[0]])?;
    wait_for_suspicion(rig, 0, 0, "refused")?;
    wait_for_report(rig, "lb-1", "refused")?;
    wait_for_table(&rig.members, &BACKENDS)?;

    refuse(backend, &[&nodes[0], &nodes[1]])?;
    wait_for_table(&rig.members, &BACKENDS[1..])?;
    let outvoted = rig.members[2].backend("web", BACKENDS[0])?;
    assert!(outvoted["state"] == "down" && outvoted["reason"].to_string().contains("refused"));

    refuse(backend, &[&nodes[1]])?;
    wait_for_table(&rig.members, &BACKENDS)?;
    refuse(backend, &[])
}

fn checks_alone_write_nothing(rig: &Members) -> Result<()> {
    let checks = || kernel_counter(&rig.lab.backends[1], "TcpPassiveOpens");
    wait_until("thirty checks of a backend pass without a write", || {
        let (revision, first) = (rig.etcd.revision()?, checks()?);
        wait_until("they are made", || Ok(checks()? >= first + 30))?;
        Ok(rig.etcd.revision()? == revision)
    })
}

fn an_unresolved_next_hop_is_a_suspicion(rig: &Members) -> Result<()> {
    let route = format!("unreachable {}", BACKENDS[2]);
    rig.nodes[1].run(&format!("ip route add {route}"))?;
    wait_for_suspicion(rig, 1, 2, "route")?;
    wait_for_report(rig, "lb-2", "unreachable")?;
    wait_for_table(&rig.members, &BACKENDS)?;
    rig.nodes[1].run(&format!("ip route del {route}")).map(drop)
}

fn a_restart_changes_nothing(rig: &mut Members) -> Result<()> {
    let leases = |rig: &Members| -> Result<Vec<String>> {
        let mut leases: Vec<_> =
            rig.etcd.control("lease list")?.lines().map(String::from).collect();
        leases.sort();
        Ok(leases)
    };
    let (before, held) =
        (rig.wait_for("all agree", |it| it["tables_agree"] == true)?, leases(rig)?);
    for member in &mut rig.members[..2] {
        member.kill();
        member.start()?;
    }
    rig.wait_for("all is as before", |status| *status == before)?;

    // A leader that is told to stop does not keep the others waiting for its lease.
    rig.members[0].signal(Signal::SIGTERM)?;
    rig.members[0].finish()?;
    let status =
        rig.wait_for("another leads", |it| it["leader"].is_string() && it["leader"] != "lb-1")?;
    assert_eq!(names(&status).len(), 3);
    rig.members[0].start()?;
    assert_eq!(leases(rig)?, held);
    Ok(())
}

fn a_slow_start_is_shared(rig: &Members) -> Result<()> {
    let share = |member: usize| number(&rig.members[member].backend("web", BACKENDS[0])?["slots"]);
    let (whole, backend) = (share(0)?, &rig.lab.backends[0]);
    rig.apply(&web(BACKENDS, "slow_start = '1h'"))?;
    refuse(backend, &Vec::from_iter(&rig.nodes))?;
    wait_for_table(&rig.members, &BACKENDS[1..])?;
    // lb-3 never sees it return, and so could not time it.
    refuse(backend, &[&rig.nodes[2]])?;
    wait_for_table(&rig.members, &BACKENDS)?;
    assert!(share(2)? < whole / 4);

    rig.apply(&web(BACKENDS, "slow_start = '1s'"))?;
    let mut last = 0;
    wait_until("it has grown", || {
        let now = share(2)?;
        assert!(now >= std::mem::replace(&mut last, now));
        Ok(now == whole)
    })?;
    refuse(backend, &[])
}

fn a_blind_member_withdraws_and_hands_over(rig: &Members) -> Result<()> {
    let before = rig.wait_for("there is a leader", |status| status["leader"].is_string())?;
    let blind = leader(&before)?;
    let (leader, other) = (&rig.members[blind], &rig.members[(blind + 1) % 3]);
    rig.lab.backends.iter().try_for_each(|backend| refuse(backend, &[&rig.nodes[blind]]))?;
    wait_for_status(leader, "it withdraws", |it| {
        it["standing"]["withheld"] == json!(["isolated"])
    })?;
    rig.wait_for("another leads, and all know why", |status| {
        status["leader"].is_string()
            && status["leader"] != before["leader"]
            && status["members"][blind]["problem"].to_string().contains("none")
    })?;
    wait_for_table(&rig.members, &BACKENDS)?;
    assert_eq!(other.status()?["standing"]["serving"], true);

    refuse(&rig.lab.backends[2], &[])?;
    wait_for_status(leader, "it serves again", |it| it["standing"]["serving"] == true)
}

fn two_with_one_name_are_both_told(rig: &Members) -> Result<()> {
    let double = Turnout::new(&rig.lab.add_near("double", 9)?);
    double.write(&rig.file(&format!("node = 'lb-2'\n{LONG_LEASE}")))?;
    let refusal = double.try_run(&format!("run {}", double.file()))?;
    assert_refused(&refusal, &["already has a member named \"lb-2\"", "`node`"]);
    wait_until("lb-2 is told", || Ok(rig.members[1].log().contains("a second balancer")))
}

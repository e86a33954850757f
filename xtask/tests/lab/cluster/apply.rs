//! `cluster apply`, and drains.

use anyhow::Result;
use xtask::lab::{Members, SERVICE, wait_until};

use super::{BACKENDS, Held, LONG_LEASE, start, wait_for_table, web};
use crate::support::assert_refused;

#[test]
fn services_and_drains_reach_every_member_or_none() -> Result<()> {
    let (mut rig, _servers) = start(LONG_LEASE)?;
    let file = web(BACKENDS, "");
    rig.apply(&format!("\u{feff}{}", file.replace('\n', "\r\n")))?;
    wait_for_table(&rig.members, &BACKENDS)?;

    a_bad_file_publishes_nothing(&rig)?;
    a_drain_waits_for_every_member(&rig)?;
    named_files_are_each_members_own(&rig)?;
    a_member_catches_up_with_a_forced_change(&mut rig)?;
    the_largest_file_travels_in_pieces(&rig)
}

fn stored(rig: &Members, folder: &str) -> Result<String> {
    rig.etcd.control(&format!("get --prefix --keys-only /turnout/lab/v1/{folder}"))
}

fn a_bad_file_publishes_nothing(rig: &Members) -> Result<()> {
    let other =
        "[service.other]\nlisten = '192.0.2.11:80'\nbackends = '10.0.0.11'\nforward = 'l2'\n";
    let good = web(&BACKENDS[..1], "");
    let before = stored(rig, "pieces/")?;
    for (file, words) in [
        (format!("{good}{other}weight = 1"), ["services.toml:11", "weight"]),
        (
            format!("{good}{other}check = {{ type = 'command', command = 'true' }}"),
            ["command", "etcd"],
        ),
        (format!("interface = 'lan0'\n{good}"), ["interface", "member's own file"]),
        (good.replace("full-nat", "l2"), ["NAT", "--force"]),
        (String::new(), ["no services", "--force"]),
    ] {
        assert_refused(&rig.try_apply(&file, "")?, &words);
    }
    assert_eq!(stored(rig, "pieces/")?, before);

    // A member's own file keeps its own keys, and can hold no services.
    let member = &rig.members[1];
    member
        .reload(&format!("claim = false\n{}", rig.file(&format!("node = 'lb-2'\n{LONG_LEASE}"))))?;
    wait_for_table(&rig.members, &BACKENDS)?;
    member.write(&rig.file("node = 'other'"))?;
    assert_refused(&member.try_run("reload")?, &["[cluster]", "restart"]);
    member.write(&rig.file(&format!("node = 'lb-2'\n{LONG_LEASE}")))
}

fn a_drain_waits_for_every_member(rig: &Members) -> Result<()> {
    // Its packets cross lb-1, and the command runs on lb-3.
    let mut held = Held::open(&rig.lab.client)?;
    let name = held.ask()?;
    let index = rig.lab.backends.iter().position(|it| it.name == name).expect("one of them");
    let (drained, mut others) = (BACKENDS[index], BACKENDS.to_vec());
    others.remove(index);

    let mut drain =
        rig.members[2].spawn(&format!("drain {drained} --wait --idle 2s --timeout 3s"))?;
    wait_until("the drain gives up", || Ok(held.ask()? == name && !drain.is_running()?))?;
    assert_refused(&drain.finish()?, &["still getting packets"]);
    wait_for_table(&rig.members, &others)?;
    rig.members[2].run(&format!("drain {drained} --wait --idle 200ms --timeout 30s"))?;

    rig.apply(&web(BACKENDS, "down_grace = '1s'"))?;
    wait_for_table(&rig.members, &others)?;
    rig.members[1].run(&format!("enable {drained}"))?;
    wait_for_table(&rig.members, &BACKENDS)
}

fn named_files_are_each_members_own(rig: &Members) -> Result<()> {
    let redis = |password: &str| {
        web(
            BACKENDS,
            &format!(
                "[service.zoo]\nlisten = '192.0.2.11:6379'\nforward = 'full-nat'\nbackends = '10.0.0.11'\n\
             check = {{ type = 'redis', password_file = '{password}' }}"
            ),
        )
    };
    assert_refused(
        &rig.try_apply(&redis("/run/lab/default.toml"), "")?,
        &["is a path", "cluster-files"],
    );

    let place =
        |member: usize| rig.nodes[member].write("/run/lab/cluster-files/redis", "open sesame");
    place(0)?;
    place(1)?;
    assert_refused(
        &rig.try_apply(&redis("redis"), "")?,
        &["1 member", "lb-3", "cluster-files/redis"],
    );
    assert!(rig.members[0].service("zoo").is_ok() && rig.members[2].service("zoo").is_err());
    rig.wait_for("lb-3 stands out", |it| {
        it["tables_agree"] == false && it["members"][2]["agrees"] == false
    })?;
    wait_until("members are told so", || {
        Ok(rig.members[1].status()?["cluster"]["tables_agree"] == false)
    })?;
    place(2)?;
    rig.apply(&redis("redis"))?;
    rig.wait_for("lb-3 has caught up", |status| status["tables_agree"] == true)?;
    assert!(!rig.etcd.control("get --prefix /")?.contains("sesame"));
    Ok(())
}

fn a_member_catches_up_with_a_forced_change(rig: &mut Members) -> Result<()> {
    rig.members[2].kill();
    let direct = web(&BACKENDS[..2], "").replace("full-nat", "l2");
    rig.lab.backends.iter().try_for_each(|backend| backend.hold(SERVICE))?;
    assert_refused(
        &rig.try_apply(&direct, "--force --timeout 0s")?,
        &["published", "yet to follow"],
    );
    rig.members[2].start()?;
    assert_eq!(rig.members[2].service("web")?["forward"], "l2");
    wait_for_table(&rig.members, &BACKENDS[..2])
}

fn the_largest_file_travels_in_pieces(rig: &Members) -> Result<()> {
    let file = web(BACKENDS, "").replace("full-nat", "l2");
    let padded = |size: usize| format!("{file}#{}", "-".repeat(size - file.len() - 1));
    assert_refused(&rig.try_apply(&padded((16 << 20) + 1), "")?, &["16 MiB"]);
    rig.apply(&padded(16 << 20))?;
    wait_for_table(&rig.members, &BACKENDS)?;
    rig.apply(&file)?;
    assert_eq!(stored(rig, "pieces/")?.split_whitespace().count(), 1);
    Ok(())
}

//! A reload that cannot have what it needs.

use std::fs;

use anyhow::{Context, Result};

use super::rig::{Config, Crowd, Rig, Transport, pinned};
use crate::support::{assert_refused, footprint};

/// With one more descriptor each time, so that each map and program in turn is the one to fail.
#[test]
fn a_reload_that_cannot_have_its_maps_changes_nothing() -> Result<()> {
    let mut rig = Rig::start(Config::new(3).set("check", "'none'"))?;
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    let id = rig.turnout.id().context("no controller")?;
    let (attached, before) = (pinned::link_and_program(&rig.lab.balancer)?, rig.service()?);
    rig.edit(|config| config.top_level("max_flows", 1 << 18).weigh(1, 5))?;

    let open = fs::read_dir(format!("/proc/{id}/fd"))?.count();
    let mut refusals = 0;
    for limit in (open + 4..open + 200).step_by(3) {
        rig.lab.balancer.run(&format!("prlimit --pid {id} --nofile={limit}:"))?;
        let reload = rig.turnout.try_run("reload")?;
        if reload.code == Some(0) {
            break;
        }
        assert_refused(&reload, &["Too many open files"]);
        assert_eq!(pinned::link_and_program(&rig.lab.balancer)?, attached);
        assert!(!pinned::is_switching(&rig.lab.balancer)?);
        assert_eq!(rig.service()?["table_digest"], before["table_digest"]);
        refusals += 1;
    }
    assert!(refusals > 3 && rig.backend(1)?["weight"] == 5, "{refusals}");
    crowd.finish()?.assert_unbroken();
    Ok(())
}

/// The kernel makes the first of the flow table's two maps, and the second does not fit.
#[test]
fn a_reload_that_cannot_have_its_memory_changes_nothing() -> Result<()> {
    refuses_a_larger_table(|rig, room| {
        let id = rig.turnout.id().context("no controller")?;
        let pages = fs::read_to_string(format!("/proc/{id}/statm"))?;
        let used = pages.split(' ').next().context("no size")?.parse::<u64>()? * 4096;
        let limit = room.map_or("unlimited".to_owned(), |room| (used + room).to_string());
        rig.lab.balancer.run(&format!("prlimit --pid {id} --as={limit}:")).map(drop)
    })
}

/// `limit` leaves the controller so many more bytes, or any number.
pub fn refuses_a_larger_table(limit: impl Fn(&Rig, Option<u64>) -> Result<()>) -> Result<()> {
    let mut rig = Rig::start(Config::new(3).set("check", "'none'"))?;
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    rig.turnout.run("drain web-3")?;
    let (id, host) = (rig.turnout.id().context("no controller")?, rig.lab.balancer.clone());
    let in_force = |rig: &Rig| -> Result<_> {
        let descriptors = fs::read_dir(format!("/proc/{id}/fd"))?.flatten();
        let is_bpf =
            |it: &_| fs::read_link(it).is_ok_and(|to| to.to_string_lossy().contains("bpf"));
        let objects = descriptors.map(|it| it.path()).filter(is_bpf).count();
        let mappings = fs::read_to_string(format!("/proc/{id}/maps"))?.matches("bpf-map").count();
        let table = rig.service()?["table_digest"].clone();
        Ok((pinned::link_and_program(&host)?, footprint(&host)?, objects, mappings, table))
    };
    let before = in_force(&rig)?;

    limit(&rig, Some(160 << 20))?;
    rig.edit(|config| config.top_level("max_flows", 1 << 22).weigh(1, 5))?;
    for _ in 0..2 {
        let words = ["cannot allocate 224 MiB for the details map", "Cannot allocate memory"];
        assert_refused(&rig.turnout.try_run("reload")?, &words);
        assert_eq!(in_force(&rig)?, before);
    }
    limit(&rig, None)?;
    rig.turnout.run("reload")?;
    assert_eq!(rig.turnout.status()?["flow_table"]["capacity"], 1 << 22);
    assert_eq!(rig.backend(1)?["weight"], 5);
    crowd.finish()?.assert_unbroken();
    Ok(())
}

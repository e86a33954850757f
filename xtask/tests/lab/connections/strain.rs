//! A host that runs out of things, and commands that make no sense.

use std::{
    fs,
    io::{Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
};

use anyhow::{Context, Result};

use super::rig::{Config, Crowd, Rig, Transport, pinned};
use crate::support::assert_refused;

#[test]
fn a_full_disk_refuses_a_drain_and_stops_nothing_else() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    let (crowd, host) = (Crowd::small(&rig, Transport::Tcp)?, rig.lab.balancer.clone());
    rig.turnout.run("drain web-1")?;
    rig.edit(|config| config.weigh(2, 3))?;
    for folder in ["/var/lib", "/run"] {
        host.run(&format!("mount -o remount,size=1m {folder}"))?;
        assert_eq!(host.try_run(&format!("cp /dev/zero {folder}/ballast"))?.code, Some(1));
    }

    for command in ["drain web-2", "drain --self"] {
        assert_refused(&rig.turnout.try_run(command)?, &["No space left"]);
    }
    rig.turnout.run("reload")?;
    rig.restart()?;
    assert_eq!((rig.reached()?, &rig.backend(2)?["weight"]), (vec![2, 3], &3.into()));

    host.run("rm /var/lib/ballast /run/ballast")?;
    rig.turnout.run("drain web-2")?;
    assert_eq!(rig.reached()?, [3]);
    crowd.finish()?.assert_unbroken();
    Ok(())
}

#[test]
fn garbage_on_the_control_socket_is_answered_with_an_error() -> Result<()> {
    let rig = Rig::start(Config::new(1))?;
    let connect =
        || rig.lab.balancer.enter(|| Ok(UnixStream::connect("/run/turnout/default/control")?));
    let _silent = (0..20).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<_> = (0..100_000).map(|_| random.u8(..)).collect();
    let (deep, long) = ("[".repeat(100_000), " ".repeat(17 << 20));
    let odd = ["", "\"stat", "\"status\" \"detach\"", r#"{"reload": {"force": 7}}"#, &deep, &long];
    for garbage in odd.map(str::as_bytes).into_iter().chain([&noise[..]]) {
        let mut socket = connect()?;
        // It hangs up on one that is too long.
        if socket.write_all(garbage).and_then(|()| socket.shutdown(Shutdown::Write)).is_ok() {
            let mut start = [0; 7];
            socket.read_exact(&mut start)?;
            assert_eq!(&start, b"{\"Err\":");
        }
    }
    assert_eq!(rig.reached()?, [1]);
    rig.turnout.run("reload").map(drop)
}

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

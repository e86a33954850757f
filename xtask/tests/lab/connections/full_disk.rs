//! Each file that is written, when there is no room for it.

use anyhow::Result;
use xtask::lab::{Lab, Node, SERVICE, Turnout, wait_until};

use super::rig::{Config, Crowd, Rig, Transport};
use crate::support::{assert_refused, footprint};

const NO_SPACE: &str = "No space left";
const MAKE_ROOM: &str = "rm /var/lib/ballast /run/lab/ballast";

fn fill_disks(node: &Node) -> Result<()> {
    for (disk, folder) in [("/var/lib", "/var/lib"), ("/run", "/run/lab")] {
        node.run(&format!("mount -o remount,size=1m {disk}"))?;
        assert_refused(&node.try_run(&format!("cp /dev/zero {folder}/ballast"))?, &[NO_SPACE]);
    }
    Ok(())
}

#[test]
fn a_full_disk_refuses_a_drain_and_stops_nothing_else() -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    let (crowd, host) = (Crowd::small(&rig, Transport::Tcp)?, rig.lab.balancer.clone());
    rig.turnout.run("drain web-1")?;
    rig.edit(|config| config.weigh(2, 3))?;
    fill_disks(&host)?;

    let before = footprint(&host)?;
    assert_refused(&rig.turnout.try_run("drain web-2")?, &["drains.json", NO_SPACE]);
    assert_eq!(footprint(&host)?, before);
    // Its mark is an empty file.
    rig.turnout.run("drain --self")?;
    rig.turnout.run("enable --self")?;
    rig.turnout.run("reload")?;
    rig.restart()?;
    assert_eq!((rig.reached()?, &rig.backend(2)?["weight"]), (vec![2, 3], &3.into()));

    host.run(MAKE_ROOM)?;
    rig.turnout.run("drain web-2")?;
    assert_eq!(rig.reached()?, [3]);
    crowd.finish()?.assert_unbroken();
    Ok(())
}

/// With filters on two interfaces, a reserved port, a route, and a setting of a device.
const NEEDS_RECORDS: &str = "interface = ['lan0', 'lan1']
max_flows = 8
announce = { table = 77, linger = '0s' }
[service.web]
listen = ['192.0.2.10:80', '10.0.0.2:40000']
forward = 'l2'
backends = ['10.0.0.11', '10.2.0.11']";

#[test]
fn on_a_full_disk_nothing_is_changed_without_a_record_and_detach_works() -> Result<()> {
    let lab = Lab::builder().backends(1).far_backends(1).second_interface().build()?;
    let (host, mut turnout) = (&lab.balancer, Turnout::new(&lab.balancer));
    host.run("ethtool --offload lan0 rxvlan on")?;
    let state =
        || Ok::<_, anyhow::Error>((footprint(host)?, host.run("ethtool --show-offload lan0")?));
    turnout.write(NEEDS_RECORDS)?;
    let before = state()?;
    fill_disks(host)?;
    let refused = turnout.try_run(&format!("run {}", turnout.file()))?;
    assert_refused(&refused, &["/run/turnout", NO_SPACE]);
    assert_eq!(host.run("cat /proc/sys/net/ipv4/ip_local_reserved_ports")?.trim(), "");
    host.run(MAKE_ROOM)?;
    turnout.run("detach")?;
    assert_eq!(state()?, before);

    turnout.start()?;
    turnout.run("drain 10.0.0.11")?;
    fill_disks(host)?;
    turnout.write(&NEEDS_RECORDS.replace("40000", "40001"))?;
    assert_refused(&turnout.try_run("reload")?, &["reserved-ports", NO_SPACE]);
    turnout.run("detach")?;
    host.run(MAKE_ROOM)?;
    assert_eq!(state()?, before);

    let backend = &lab.backends[0];
    let before = footprint(backend)?;
    fill_disks(backend)?;
    assert!(
        format!("{:#}", backend.hold(SERVICE).expect_err("it has no record")).contains(NO_SPACE)
    );
    backend.run(MAKE_ROOM)?;
    assert_eq!(footprint(backend)?, before);
    Ok(())
}

#[test]
fn a_log_without_room_stops_nothing_and_output_without_room_is_an_error() -> Result<()> {
    let mut rig = Rig::start(Config::new(2))?;
    let host = rig.lab.balancer.clone();
    rig.turnout.kill();
    let run = format!("sh -c 'exec turnout run {} 2> /dev/full'", rig.turnout.file());
    let _controller = host.spawn(&run)?;
    wait_until("it answers", || Ok(rig.turnout.try_run("status")?.code == Some(0)))?;
    rig.turn(1, false)?;
    rig.reload(|config| config.weigh(2, 3))?;
    assert_eq!(rig.reached()?, [2]);

    let _traffic = Crowd::small(&rig, Transport::Tcp)?;
    for command in [
        "status > /dev/full",
        "capture --write /dev/full",
        "simulate --backends 2 --flows 9 --plot /dev/full",
    ] {
        assert_refused(&host.try_run(&format!("sh -c 'turnout {command}'"))?, &[NO_SPACE]);
    }
    assert_eq!(host.try_run("sh -c 'turnout drain nobody 2> /dev/full'")?.code, Some(1));
    Ok(())
}

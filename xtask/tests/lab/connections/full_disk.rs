//! Each file that is written, when there is no room for it.

use anyhow::Result;
use xtask::lab::{Etcd, Lab, Node, SERVICE, Turnout, wait_until};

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

const STORED: [&str; 4] = ["peers.json", "registered.json", "drains.json", "services.json"];

#[test]
fn a_member_follows_its_cluster_and_stores_all_once_there_is_room() -> Result<()> {
    let lab = Lab::new(0)?;
    let (host, operator) = (&lab.balancer, &lab.client);
    let mut etcd = Etcd::start(&[lab.add_near("etcd", 31)?])?;
    let file = |port: u16, table: &str| {
        let sync = format!("[sync]\nlisten = '10.0.0.2:{port}'\nkey_file = 'key'");
        format!("interface = 'lan0'\nmax_flows = 8\n{table}{sync}")
    };
    operator.write("/run/lab/cluster.toml", etcd.table())?;
    let cluster = |args| format!("turnout cluster --config /run/lab/cluster.toml {args}");
    let apply = |rest: &str| {
        let web = "[service.web]\nlisten = '192.0.2.10:80'\nforward = 'ipip'\ncheck = 'none'\n\
                   backends = ['10.2.0.11', 'registered']\n";
        operator.write("/run/lab/services.toml", format!("{web}{rest}"))?;
        operator.run(&cluster("apply /run/lab/services.toml"))
    };
    let stored = |name| host.run(&format!("cat /var/lib/turnout/default/{name}"));
    host.write("/run/lab/key", "a key that is long enough for this")?;
    let mut member = Turnout::started(host, &file(7400, &etcd.table()))?;
    apply("")?;
    wait_until("its address is stored", || {
        Ok(stored(STORED[0]).is_ok_and(|it| it.contains("7400")))
    })?;
    member.write(&file(7401, &etcd.table()))?;
    fill_disks(host)?;

    member.run("reload")?;
    let _registration = operator.spawn(&cluster("register web 10.2.0.12"))?;
    member.run("drain 10.2.0.11")?;
    let has_failed = |name: &str| member.log().contains(&format!("{name}: {NO_SPACE}"));
    wait_until("three writes have failed", || Ok(STORED[..3].iter().all(|it| has_failed(it))))?;
    // Too long for the room that the services before leave.
    apply(&format!("scheduler = 'ring'\n#{}", "-".repeat(100_000)))?;
    assert!(has_failed(STORED[3]), "{}", member.log());
    let has_the_latest = |member: &Turnout| -> Result<bool> {
        let shares = ["10.2.0.11", "10.2.0.12"].map(|name| member.backend("web", name));
        let shares = shares.map(|backend| backend.ok().and_then(|it| it["share"].as_f64()));
        Ok(member.service("web")?["scheduler"] == "ring" && shares == [Some(0.0), Some(1.0)])
    };
    wait_until("all is in force", || has_the_latest(&member))?;
    // A start without etcd would put those in force.
    assert!(stored(STORED[3]).is_err(), "the services before are still stored");

    host.run(MAKE_ROOM)?;
    for (name, news) in STORED.into_iter().zip(["7401", "10.2.0.12", "10.2.0.11", "ring"]) {
        wait_until(name, || Ok(stored(name).is_ok_and(|text| text.contains(news))))?;
    }
    assert_eq!(member.log().matches(NO_SPACE).count(), STORED.len(), "{}", member.log());
    etcd.kill(0);
    member.cut_power()?;
    member.start()?;
    wait_until("its disk has told it all", || has_the_latest(&member))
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

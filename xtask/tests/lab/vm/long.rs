//! What would upset a whole machine: a real systemd, which takes over its cgroups, and its clock.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use xtask::{
    cargo,
    lab::{Lab, Node, Process, SERVICE, wait_until_within},
};

use crate::{
    connections::{
        rig::{Config, Rig, Transport, all_talk},
        shortages::refuses_a_larger_table,
    },
    install::{assert_forwards, demanding_file},
};

const UNITS: &str = "/run/lab/units";

/// The first process of a namespace, with Turnout's units, the journal's, and no others.
struct Systemd<'a> {
    node: &'a Node,
    parent: Process,
}

impl<'a> Systemd<'a> {
    fn boot(node: &'a Node, file: (&str, &str)) -> Result<Self> {
        for target in ["sysinit", "basic", "network-online", "default"] {
            node.write(format!("{UNITS}/{target}.target"), "[Unit]\nDefaultDependencies=no")?;
        }
        node.write(format!("/run/lab/etc/turnout/{}", file.0), file.1)?;
        let ours = cargo::workspace().join("deploy/systemd");
        let script = format!(
            "cp {}/* /lib/systemd/system/systemd-journald.s* {UNITS}
             cp /etc/passwd /etc/group /run/lab/etc; cp -L /etc/os-release /run/lab/etc
             mount --bind /run/lab/etc /etc; mount --bind /run/lab/bin /usr/local/bin
             mount -t tmpfs tmpfs /var/tmp; mount -t bpf bpf /sys/fs/bpf
             mount -t cgroup2 cgroup2 /sys/fs/cgroup; mkdir /sys/fs/cgroup/{name}
             echo $$ > /sys/fs/cgroup/{name}/cgroup.procs; umount /sys/fs/cgroup
             cp -L /run/lab/bin/turnout /run/lab/binary; mv /run/lab/binary /run/lab/bin/turnout
             mount -t tmpfs tmpfs /tmp; export container=lab SYSTEMD_UNIT_PATH={UNITS}
             exec unshare --pid --cgroup --mount-proc --kill-child /lib/systemd/systemd",
            ours.display(),
            name = node.name
        );
        node.write("/run/lab/boot", script)?;
        let systemd = Self { node, parent: node.spawn("sh -e /run/lab/boot")? };
        wait_until_within(Duration::from_secs(120), "systemd answers", || {
            Ok(systemd.run("systemctl start systemd-journald.service").is_ok())
        })?;
        Ok(systemd)
    }

    fn run(&self, line: &str) -> Result<String> {
        let own = format!("/proc/{}/ns", self.parent.id());
        self.node.run(&format!("nsenter --pid={own}/pid_for_children --mount={own}/mnt {line}"))
    }

    fn control(&self, line: &str) -> Result<String> {
        let done = self.run(&format!("systemctl {line}"));
        done.map_err(|error| error.context(self.run("journalctl").unwrap_or_default()))
    }
}

#[test]
fn the_units_start_reload_restart_and_stop() -> Result<()> {
    ensure_in_vm()?;
    let lab = Lab::new(1)?;
    let _nginx = lab.backends[0].start_nginx()?;
    let options = format!("--address {} --from {}", SERVICE.v4, lab.balancer.address.v4);
    let settings = format!("INTERFACE=lan0\nOPTIONS=\"{options}\"\n");
    let backend = Systemd::boot(&lab.backends[0], ("backend.env", &settings))?;
    backend.control("start turnout-backend")?;

    let balancer = Systemd::boot(&lab.balancer, ("turnout.toml", &demanding_file(&lab)))?;
    for verb in ["start", "reload", "restart"] {
        balancer.control(&format!("{verb} turnout"))?;
        // It writes below /var/lib.
        balancer.run("turnout drain web-1 --service claimed")?;
        balancer.run("turnout enable web-1")?;
        assert_forwards(&lab)?;
    }
    balancer.control("stop turnout")?;
    assert_forwards(&lab)?;
    let log = balancer.run("journalctl --unit turnout")?;
    assert!(log.contains("forwarding 2 services") && !log.contains("not permitted"), "{log}");

    backend.control("stop turnout-backend")?;
    assert_eq!(backend.node.run(&format!("ip address show to {}", SERVICE.v4))?, "");
    Ok(())
}

#[test]
fn a_step_of_the_clock_neither_cuts_nor_stalls_anything() -> Result<()> {
    ensure_in_vm()?;
    let mut rig = Rig::start(Config::new(3).set("drain_timeout", "'1h'"))?;
    let (held, host) = (rig.open(Transport::Tcp, 30)?, rig.lab.balancer.clone());
    rig.turnout.run("drain web-1")?;
    for (step, is_healthy) in [("+2 days", false), ("-4 days", true), ("+2 days", false)] {
        host.run(&format!("date --set '{step}'"))?;
        rig.turn(2, is_healthy)?;
        all_talk(&held)?;
        rig.restart()?;
        assert_eq!(rig.backend(1)?["state"], "draining");
        rig.turnout.run("status")?;
    }
    all_talk(&held)
}

#[test]
fn a_reload_that_its_cgroup_has_no_memory_for_changes_nothing() -> Result<()> {
    ensure_in_vm()?;
    refuses_a_larger_table(|rig, room| {
        let id = rig.turnout.id().context("no controller")?;
        // What it has allocated so far stays charged to its old group.
        let limit = room.map_or("max".to_owned(), |room| room.to_string());
        let script = format!(
            "mkdir -p /run/groups; mount -t cgroup2 cgroup2 /run/groups; cd /run/groups
             echo +memory > cgroup.subtree_control; mkdir -p tight
             echo {limit} > tight/memory.max; echo {id} > tight/cgroup.procs
             cd /; umount /run/groups"
        );
        rig.lab.balancer.run(&format!("sh -ec '{script}'")).map(drop)
    })
}

fn ensure_in_vm() -> Result<()> {
    ensure!(Path::new("/dev/shm/job").exists(), "only `cargo xtask vm` may run this test");
    Ok(())
}

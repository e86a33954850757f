//! `doctor` finds each fault that is caused here, and no other.

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::lab::{Family, INTERFACE, Lab, MinimalLab, Node, SERVICE, Turnout};

use crate::support::{
    farm::{Farm, service},
    footprint,
    modes::Mode,
    turnout_as_nobody,
};

struct Report(Vec<Value>);

fn doctor(turnout: &Turnout, file: &str) -> Result<Report> {
    let output = turnout.try_run(&format!("doctor {file} --json"))?;
    let mut report: Value = serde_json::from_str(&output.stdout).context(output.stderr)?;
    assert_eq!(output.code, Some((report["faults"] != 0).into()));
    Ok(Report(serde_json::from_value(report["findings"].take())?))
}

impl Report {
    /// Each as its subject and its check.
    fn at(&self, level: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let found = self.0.iter().filter(|finding| finding["level"] == level);
        found.map(|it| format!("{} {}", text(&it["subject"]), text(&it["check"]))).collect()
    }

    #[track_caller]
    fn assert_faults(&self, expected: &[&str]) {
        assert_eq!(self.at("fault"), expected, "{:#?}", self.0);
        let mut faults = self.0.iter().filter(|finding| finding["level"] == "fault");
        assert!(faults.all(|fault| fault["fix"].is_string()), "{:#?}", self.0);
    }

    /// The command that the fix quotes.
    fn command(&self, subject: &str, check: &str) -> Result<String> {
        let finding = self.0.iter().find(|it| it["subject"] == subject && it["check"] == check);
        let command = finding.and_then(|finding| finding["fix"].as_str()?.split('`').nth(1));
        Ok(command.context("no command")?.replace("ITS_INTERFACE", INTERFACE))
    }
}

fn file(services: &str) -> String {
    format!("interface = '{INTERFACE}'\nmax_flows = 1024\n{services}")
}

#[test]
fn a_sound_site_has_no_fault_in_any_mode_with_or_without_a_controller() -> Result<()> {
    let lab = Lab::builder().backends(1).far_backends(1).build()?;
    let (near, far) = (&lab.backends[0], &lab.far_backends[0]);
    let ports: Vec<_> = Mode::all().map(Mode::backend_port).collect();
    let prepare = |node: &Node| node.hold(SERVICE).and_then(|()| node.start_nginx_on(&ports));
    let _servers = [prepare(near)?, prepare(far)?];
    // Such a firewall leaves the SYNs to tell.
    far.set_sysctl("ipv4/icmp_echo_ignore_all", 1)?;
    lab.balancer.set_sysctl("ipv4/conf/all/rp_filter", 1)?;
    let table = |mode: Mode| {
        let reached = if mode.forward == "l2" { 1 } else { 2 };
        mode.service_table([near.address, far.address].into_iter().take(reached))
    };
    let mut turnout = Turnout::new(&lab.balancer);
    turnout.write(&file(&String::from_iter(Mode::all().map(table))))?;

    let before = footprint(&lab.balancer)?;
    let report = doctor(&turnout, &turnout.file())?;
    assert_eq!(footprint(&lab.balancer)?, before);
    turnout.start()?;
    for report in [report, doctor(&turnout, "")?] {
        report.assert_faults(&[]);
        let sound = report.at("ok").into_iter().filter(|it| it.ends_with(" backends"));
        assert_eq!(sound.count(), Mode::all().count());
        assert!(!report.at("warning").iter().any(|it| it.contains(':')), "{:#?}", report.0);
    }
    turnout.kill();
    assert!(doctor(&turnout, &turnout.file())?.at("warning").contains(&" controller".to_owned()));
    Ok(())
}

#[test]
fn each_fault_of_a_backend_is_named_and_its_fix_works() -> Result<()> {
    let mut farm = Farm::on(Lab::builder().backends(7).far_backends(1).build()?)?;
    drop(farm.servers.remove(4));
    let [_sound, bare, closed, narrow, _stopped, loud, deaf] = &farm.backends[..] else {
        unreachable!()
    };
    for node in [bare, &farm.far_backends[0]] {
        node.run("turnout backend --interface lan0 --remove")?;
    }
    // It would send the trial on to the balancer, which answers pings.
    bare.set_sysctl("ipv4/ip_forward", 1)?;
    closed.run(&format!(
        "turnout backend --interface lan0 --address {} --from 10.9.9.9",
        SERVICE.v4
    ))?;
    narrow.run("ip link set lan0 mtu 1400")?;
    loud.set_sysctl("ipv4/conf/lan0/arp_ignore", 0)?;
    loud.set_sysctl("ipv4/conf/all/arp_ignore", 0)?;
    loud.run(&format!("ip address add {}/128 dev lan0", SERVICE.v6))?;
    deaf.run("nft 'add table inet t; add chain inet t c { type filter hook input priority 0; policy drop; }'")?;

    let all = [&farm.backends[..], &farm.far_backends].concat();
    let (v4, v6) =
        (SERVICE.port(Family::V4, 80).to_string(), SERVICE.port(Family::V6, 80).to_string());
    let web = |nodes: &[Node]| service("web", &v4, "ipip", nodes, Family::V4);
    let others = service("six", &v6, "l2", &farm.backends[5..6], Family::V6)
        + "[service.lost]\nlisten = '192.0.2.10:81'\nforward = 'l2'\n\
           backends = ['10.0.0.2', '10.0.0.99', '10.2.0.11']";
    let mut turnout = Turnout::new(&farm.balancer);
    turnout.write(&file(&(web(&all) + &others)))?;
    let of_web = [
        "web: web-2 address",
        "web: web-3 tunnel",
        "web: web-4 mtu",
        "web: web-5 listen",
        "web: web-6 arp",
        "web: web-7 answer",
        "web: far-1 tunnel",
    ];
    let of_others = [
        "lost: 10.0.0.2 route",
        "lost: 10.0.0.99 route",
        "lost: 10.2.0.11 route",
        "six: web-6 arp",
    ];
    doctor(&turnout, &turnout.file())?.assert_faults(&[&of_others[..], &of_web].concat());

    turnout.write(&file(&(web(&all) + "check = 'none'")))?;
    turnout.start()?;
    let report = doctor(&turnout, "")?;
    report.assert_faults(&of_web);
    loud.run(&format!("ip address delete {}/128 dev lan0", SERVICE.v6))?;
    for (node, check) in [(bare, "address"), (closed, "tunnel"), (loud, "arp"), (&all[7], "tunnel")]
    {
        node.run(&report.command(&format!("web: {}", node.name), check)?)?;
    }
    let lower = report.command("web: web-4", "mtu")?;
    farm.balancer.run(&lower.replace("INTERFACE [via ROUTER] mtu N", "lan0 mtu 1400"))?;
    deaf.run("nft flush ruleset")?;
    let text = turnout.try_run("doctor")?;
    assert!(text.stderr.contains("found 1 fault"), "{text:?}");
    assert!(text.stdout.contains("FAULT    listen      web: web-5: it refuses"), "{text:?}");
    Ok(())
}

#[test]
fn each_fault_of_the_host_is_named() -> Result<()> {
    let MinimalLab { balancer, gateway } = &MinimalLab::new()?;
    let mut turnout = Turnout::new(balancer);
    let path = turnout.file();
    let examine = |turnout: &Turnout, config: &str| {
        turnout.write(config).and_then(|()| doctor(turnout, &path))
    };
    examine(&turnout, &file(""))?.assert_faults(&[]);
    examine(&turnout, "interface = 'lan7'")?.assert_faults(&[" file"]);
    examine(&turnout, &file("xdp = 'fast'"))?.assert_faults(&[" file"]);
    assert!(
        examine(&turnout, &file("xdp = 'generic'"))?.at("warning").contains(&"lan0 xdp".into())
    );

    let unprivileged = turnout_as_nobody(balancer, &format!("doctor {path}"))?;
    assert!(unprivileged.code == Some(1) && unprivileged.stdout.contains("FAULT    privileges"));
    let old = balancer.try_run(&format!("setarch --uname-2.6 turnout doctor {path}"))?;
    assert!(old.code == Some(1) && old.stdout.contains("FAULT    kernel"), "{old:?}");

    balancer
        .run("ip link add many numrxqueues 8 numtxqueues 1 type veth peer other numtxqueues 1")?;
    balancer.run("ethtool -L many rx 1")?;
    let report = examine(&turnout, "interface = 'many'")?;
    report.assert_faults(&["many link"]);
    let has_cpus = std::thread::available_parallelism()?.get() > 1;
    assert_eq!(report.at("warning").contains(&"many queues".into()), has_cpus);

    // What `run` would set is a fault only once it has been undone.
    balancer.run("ip link set many up")?;
    balancer.run("ip link set other up")?;
    turnout.start()?;
    let rival = Turnout::instance(balancer, "rival");
    rival.write("interface = 'many'")?;
    assert!(doctor(&rival, &rival.file())?.at("fault").contains(&"many xdp".into()));
    turnout.kill();
    balancer.run("ethtool -K other tx on")?;
    let report = doctor(&turnout, &path)?;
    report.assert_faults(&["many offloads"]);
    balancer.run(&report.command("many", "offloads")?)?;
    doctor(&turnout, &path)?.assert_faults(&[]);

    balancer.run("ip route delete default")?;
    let _server = gateway.start_nginx()?;
    let nat =
        service("web", "192.0.2.10:80", "full-nat", std::slice::from_ref(gateway), Family::V4);
    rival.write(&file(&nat))?;
    let report = doctor(&rival, &rival.file())?;
    report.assert_faults(&[]);
    assert!(report.at("warning").contains(&" route".into()), "{:#?}", report.0);
    Ok(())
}

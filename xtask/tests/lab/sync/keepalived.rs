//! A pair whose addresses real keepalived moves, with the file in `deploy`.

use anyhow::Result;
use xtask::lab::{Family, INTERFACE, Node, Process, SERVICE, Subnet, Turnout, wait_until};

use super::{KEY, KEY_FILE, start, synced, wait_for_flows, wait_until_synced};
use crate::{
    connections::rig::{Config, Rig, Transport, all_talk},
    links::claim::wait_until_announced,
};

const FILE: &str = include_str!("../../../../deploy/keepalived/keepalived.conf");

fn keepalived(node: &Node) -> Result<Process> {
    node.write("/run/lab/keepalived.conf", FILE.replace("eth0", INTERFACE))?;
    node.spawn(
        "keepalived --dont-fork --log-console --no-syslog --vrrp -f /run/lab/keepalived.conf",
    )
}

fn holds_addresses(node: &Node) -> Result<bool> {
    Ok(node.run("ip address")?.contains(&format!("{}/32", SERVICE.v4)))
}

fn wait_for_move(from: &Node, to: &Node) -> Result<()> {
    wait_until(&format!("only {} holds the addresses", to.name), || {
        Ok(holds_addresses(to)? && !holds_addresses(from)?)
    })
}

fn fail_over(config: Config) -> Result<()> {
    let mut rig = Rig::start(config.without(4).top_level("claim", false))?;
    rig.lab.balancer.write(KEY_FILE, KEY)?;
    rig.reload(|config| synced(config).top_level("http", "'127.0.0.1:9180'"))?;
    for family in Family::BOTH {
        let on_link = format!("ip route replace {} dev near", Subnet::SERVICES.prefix(family));
        rig.lab.router.run(&on_link)?;
    }
    let (first, second) = (rig.lab.balancer.clone(), rig.lab.add_near("second", 3)?);
    let standby: Turnout = start(&second, KEY, &rig.config)?;
    [&standby, &rig.turnout].into_iter().try_for_each(wait_until_synced)?;
    standby.run("drain --self")?;
    let _daemons = [keepalived(&first)?, keepalived(&second)?];
    wait_for_move(&second, &first)?;

    let mut held = rig.open(Transport::Tcp, 100)?;
    rig.reload(|config| config.without(1).weigh(4, 1))?;
    standby.reload(&rig.config.to_string())?;
    held.extend(rig.open(Transport::Tcp, 100)?);
    held.extend(rig.open(Transport::Udp, 50)?);
    assert!([1, 4].iter().all(|backend| held.iter().any(|it| it.backend() == *backend)));
    wait_for_flows(&rig.turnout, &standby)?;

    // For maintenance.
    standby.run("enable --self")?;
    rig.turnout.run("drain --self")?;
    wait_for_move(&first, &second)?;
    // No datagram is sent twice.
    wait_until_announced(&rig.lab, SERVICE, &second)?;
    all_talk(&held)?;
    held.extend(rig.open(Transport::Tcp, 100)?);
    wait_for_flows(&standby, &rig.turnout)?;

    // Without warning.
    rig.turnout.run("enable --self")?;
    rig.lab.router.run("ip link set second nomaster")?;
    wait_until_announced(&rig.lab, SERVICE, &first)?;
    all_talk(&held)
}

#[test]
fn connections_survive_a_failover_with_l2() -> Result<()> {
    fail_over(Config::new(4))
}

#[test]
fn connections_survive_a_failover_with_full_nat() -> Result<()> {
    fail_over(Config::new(4).set("forward", "'full-nat'").set("source", "'10.0.0.5'"))
}

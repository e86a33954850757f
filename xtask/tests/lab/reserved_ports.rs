//! Listens on the host's own address keep its own connections off their ports.
//!
//! `balancer -- gateway`

use anyhow::Result;
use xtask::lab::{MinimalLab, Node, Turnout, wait_until};

use crate::support::{assert_refused, footprint};

fn config(listens: &str) -> String {
    format!(
        "interface = 'lan0'\nmax_flows = 8\n[service.web]\nlisten = [{listens}]\n\
         forward = 'ipip'\nbackends = '10.2.0.11'\ncheck = 'none'"
    )
}

fn reserved(node: &Node) -> Result<String> {
    Ok(node.run("cat /proc/sys/net/ipv4/ip_local_reserved_ports")?.trim().to_owned())
}

#[test]
fn ports_are_reserved_while_they_are_configured() -> Result<()> {
    const ADMINISTRATORS: &str = "1001,1003,1005,1007,1009,1011,1013,1015,40001";
    let lab = MinimalLab::new()?;
    let host = &lab.balancer;
    host.set_sysctl("ipv4/ip_local_reserved_ports", ADMINISTRATORS)?;
    let before = footprint(host)?;
    let with = |ports| ADMINISTRATORS.replace("40001", ports);

    let listens = "'10.0.0.2:80', '10.0.0.2:40000-40002', '[fd00::2]:60999-61005/udp', \
                   '192.0.2.10:50000'";
    let mut turnout = Turnout::started(host, &config(listens))?;
    assert_eq!(reserved(host)?, with("40000-40002,60999"));

    host.run("ip address add 192.0.2.10/32 dev lo")?;
    let gained = with("40000-40002,50000,60999");
    wait_until("the new address counts", || Ok(reserved(host)? == gained))?;
    host.run("ip address del 192.0.2.10/32 dev lo")?;

    turnout.kill();
    turnout.start()?;
    turnout.reload(&config("'10.0.0.2:45000'"))?;
    assert_eq!(reserved(host)?, with("40001,45000"));

    turnout.kill();
    turnout.run("detach")?;
    assert_eq!(reserved(host)?, ADMINISTRATORS);
    assert_eq!(footprint(host)?, before);
    Ok(())
}

#[test]
fn the_host_keeps_enough_ports_for_itself() -> Result<()> {
    let lab = MinimalLab::new()?;
    let turnout = Turnout::started(&lab.balancer, &config("'10.0.0.2:1000-59975'"))?;
    assert_eq!(reserved(&lab.balancer)?, "32768-59975");

    turnout.write(&config("'10.0.0.2:1000-59976'"))?;
    let words = ["default.toml:4", "1023", "ip_local_port_range"];
    assert_refused(&turnout.try_run("reload")?, &words);
    assert_eq!(reserved(&lab.balancer)?, "32768-59975");
    Ok(())
}

#[test]
fn a_port_stays_reserved_until_the_last_instance_lets_go() -> Result<()> {
    let lab = MinimalLab::new()?;
    lab.balancer.connect("lan1", &lab.gateway, "lan1")?;
    let first = Turnout::started(&lab.balancer, &config("'10.0.0.2:40000'"))?;
    lab.balancer.run("ip address add 10.2.0.2/24 dev lan1")?;
    let mut second = Turnout::instance(&lab.balancer, "second");
    second.write(&config("'10.2.0.2:40000'").replace("lan0", "lan1"))?;
    second.start()?;

    first.run("detach")?;
    assert_eq!(reserved(&lab.balancer)?, "40000");
    second.run("detach")?;
    assert_eq!(reserved(&lab.balancer)?, "");
    Ok(())
}

//! What only the running host can refuse.
//!
//! `balancer -- gateway`

use anyhow::Result;
use xtask::lab::{MinimalLab, Turnout};

use crate::support::{assert_refused, expect_refusal};

fn config(forward: &str, listen: &str, backend: &str) -> String {
    format!(
        "interface = 'lan0'\n[service.web]\nlisten = '{listen}'\nforward = '{forward}'\n\
         backends = '{backend}'\ncheck = 'none'\n"
    )
}

#[test]
fn addresses_that_cannot_work_are_refused_with_the_fix() -> Result<()> {
    let lab = MinimalLab::new()?;
    for forward in ["full-nat", "dnat"] {
        for (listen, backend, words) in [
            ("192.0.2.10:80", "10.0.0.2:8080", ["refused.toml:5", "10.0.0.2", "another host"]),
            ("[2001:db8::10]:80", "[fd00::2]:80", ["refused.toml:5", "fd00::2", "another host"]),
            ("10.0.0.2:80", "10.0.0.2:8080", ["refused.toml:5", "listens on", "another host"]),
            ("10.0.0.2:80", "127.0.0.1:8080", ["refused.toml:5", "loopback", "specific address"]),
            ("10.0.0.2:80", "0.0.0.0:8080", ["refused.toml:5", "wildcard", "specific address"]),
            ("0.0.0.0:80", "10.0.0.11:8080", ["refused.toml:3", "wildcard", "specific address"]),
            ("10.0.0.2:*", "10.0.0.11:8080", ["refused.toml:3", "SSH", "list the ports"]),
        ] {
            expect_refusal(&lab.balancer, &config(forward, listen, backend), &words)?;
        }
    }
    Ok(())
}

#[test]
fn full_nat_needs_ports_that_the_host_does_not_use() -> Result<()> {
    let lab = MinimalLab::new()?;
    lab.balancer.set_sysctl("ipv4/ip_local_port_range", "2047 65535")?;
    let [full_nat, dnat] = ["full-nat", "dnat"].map(|it| config(it, "10.0.0.2:80", "10.2.0.11"));
    expect_refusal(&lab.balancer, &full_nat, &["ip_local_port_range", "sysctl"])?;

    let turnout = Turnout::started(&lab.balancer, &dnat)?;
    turnout.write(&full_nat)?;
    assert_refused(&turnout.try_run("reload --force")?, &["ip_local_port_range"]);
    assert_eq!(turnout.service("web")?["forward"], "dnat");
    Ok(())
}

#[test]
fn a_change_to_or_from_nat_needs_force() -> Result<()> {
    let lab = MinimalLab::new()?;
    let with = |forward| config(forward, "192.0.2.10:80", "10.2.0.11");
    let mut turnout = Turnout::started(&lab.balancer, &with("ipip"))?;
    for [before, after] in ["ipip", "full-nat", "ipip", "dnat"].array_windows().copied() {
        turnout.write(&with(after))?;
        assert_eq!(turnout.json("plan")?["needs_force"], true);
        assert_refused(&turnout.try_run("reload")?, &["web", "--force"]);
        assert_eq!(turnout.service("web")?["forward"], before);
        turnout.run("reload --force")?;
        assert_eq!(turnout.service("web")?["forward"], after);
    }

    turnout.kill();
    turnout.write(&with("ipip"))?;
    assert_refused(&turnout.try_run(&format!("run {}", turnout.file()))?, &["web", "--force"]);
    turnout.start_with("--force")?;
    assert_eq!(turnout.service("web")?["forward"], "ipip");
    Ok(())
}

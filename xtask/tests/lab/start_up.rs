//! A start that cannot work says why, and leaves nothing behind.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::{Lab, Turnout, wait_until};

use crate::support::{
    assert_refused, expect_refusal,
    farm::{Farm, WEB, web_config, web_service},
    footprint, foreign_xdp, turnout_as_nobody,
};

#[test]
fn without_root_only_check_works() -> Result<()> {
    let lab = Lab::new(1)?;
    let before = footprint(&lab.balancer)?;
    let file = "/run/lab/public.toml";
    lab.balancer.write(file, web_config(&lab.backends))?;
    lab.balancer.run(&format!("chmod a+rX /run/lab {file}"))?;

    assert_eq!(turnout_as_nobody(&lab.balancer, &format!("check {file}"))?.code, Some(0));
    assert_refused(&turnout_as_nobody(&lab.balancer, &format!("run {file}"))?, &["root", "sudo"]);
    assert_eq!(footprint(&lab.balancer)?, before);
    Ok(())
}

#[test]
fn no_such_interface() -> Result<()> {
    let lab = Lab::new(1)?;
    let config = format!("interface = ['lan0', 'lan9']\n{}", web_service(&lab.backends));
    expect_refusal(&lab.balancer, &config, &["refused.toml:1", "lan9"])
}

#[test]
fn an_l2_backend_off_the_link() -> Result<()> {
    let lab = Lab::builder().far_backends(1).build()?;
    let words = ["refused.toml:5", "10.2.0.11", "ipip"];
    expect_refusal(&lab.balancer, &web_config(&lab.far_backends), &words)
}

#[test]
fn another_xdp_program_is_left_alone() -> Result<()> {
    for theirs in ["xdpdrv", "xdpgeneric"] {
        let lab = Lab::new(1)?;
        foreign_xdp::attach(&lab.balancer, theirs)?;
        for ours in ["auto", "native", "generic"] {
            let config = format!("xdp = '{ours}'\n{}", web_config(&lab.backends));
            expect_refusal(&lab.balancer, &config, &["lan0", "XDP program"])?;
        }
    }
    Ok(())
}

#[test]
fn another_instance_keeps_its_interface() -> Result<()> {
    let farm = Farm::new(1)?;
    let config = web_config(&farm.backends);
    let _first = Turnout::started(&farm.balancer, &config)?;
    expect_refusal(&farm.balancer, &config, &["lan0", "XDP program"])?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    Ok(())
}

#[test]
fn a_bridge_refuses_native_mode_and_auto_falls_back() -> Result<()> {
    let farm = Farm::new(1)?;
    let balancer = &farm.balancer;
    balancer.run("ip address flush dev lan0")?;
    balancer.run("ip link add br0 type bridge")?;
    // Its link-local address would appear at a moment of its own.
    balancer.set_sysctl("ipv6/conf/br0/disable_ipv6", 1)?;
    balancer.run("ip link set lan0 master br0")?;
    balancer.run("ip link set br0 up")?;
    balancer.run("ip address add 10.0.0.2/24 dev br0")?;
    wait_until("br0 is up", || Ok(balancer.run("ip link show br0")?.contains("state UP")))?;

    let config = format!("interface = 'br0'\n{}", web_service(&farm.backends));
    expect_refusal(balancer, &format!("xdp = 'native'\n{config}"), &["br0", "native", "generic"])?;

    let turnout = Turnout::started(balancer, &config)?;
    assert_eq!(turnout.status()?["interfaces"][0]["xdp"], "generic");
    assert!(turnout.log().contains("generic"));
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    Ok(())
}

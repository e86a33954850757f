//! Instances, and how they end.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::{Family, Lab, SECOND_SERVICE, Signal, Turnout};

use crate::support::{
    assert_refused,
    farm::{Farm, WEB, service, web_config},
    footprint,
};

#[test]
fn detach_ends_the_controller_and_removes_everything() -> Result<()> {
    let farm = Farm::new(1)?;
    let before = footprint(&farm.balancer)?;
    let mut turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends))?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);

    turnout.run("detach")?;
    assert_eq!(footprint(&farm.balancer)?, before);
    assert_eq!(turnout.finish()?.code, Some(0));
    assert_refused(&turnout.try_run("status")?, &["run"]);
    Ok(())
}

#[test]
fn forwarding_outlives_any_signal_until_detach() -> Result<()> {
    let farm = Farm::new(1)?;
    let before = footprint(&farm.balancer)?;
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let mut turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends))?;
        turnout.signal(signal)?;
        let farewell = turnout.finish()?;
        assert!(signal == Signal::SIGKILL || farewell.stderr.contains("detach"), "{farewell:?}");
        assert_eq!(farm.answering(WEB)?, ["web-1"]);

        turnout.run("detach")?;
        assert_eq!(footprint(&farm.balancer)?, before);
    }
    Ok(())
}

#[test]
fn detach_leaves_a_backend_on_the_same_host_removable() -> Result<()> {
    let farm = Farm::new(1)?;
    let before = footprint(&farm.balancer)?;
    farm.balancer.hold(SECOND_SERVICE)?;
    Turnout::started(&farm.balancer, &web_config(&farm.backends))?.run("detach")?;

    farm.balancer.run("turnout backend --interface lan0 --remove")?;
    assert_eq!(footprint(&farm.balancer)?, before);
    Ok(())
}

#[test]
fn a_second_run_is_refused() -> Result<()> {
    let farm = Farm::new(1)?;
    let turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends))?;
    assert_refused(&turnout.try_run(&format!("run {}", turnout.file()))?, &["already"]);

    turnout.run("status")?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    Ok(())
}

#[test]
fn two_instances_share_a_host() -> Result<()> {
    let farm = Farm::on(Lab::builder().backends(1).far_backends(1).second_interface().build()?)?;
    farm.far_backends[0].hold(SECOND_SERVICE)?;
    let second_web = SECOND_SERVICE.port(Family::V4, 80);
    let second_service =
        service("web", &second_web.to_string(), "l2", &farm.far_backends, Family::V4);

    let first = Turnout::started(&farm.balancer, &web_config(&farm.backends))?;
    let mut second = Turnout::instance(&farm.balancer, "second");
    second.write(&format!("interface = 'lan1'\n{second_service}"))?;
    second.start()?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    assert_eq!(farm.answering(second_web)?, ["far-1"]);

    first.run("detach")?;
    assert_eq!(second.status()?["interfaces"][0]["name"], "lan1");
    assert_eq!(farm.answering(second_web)?, ["far-1"]);
    Ok(())
}

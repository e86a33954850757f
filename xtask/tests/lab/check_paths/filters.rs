//! The tc filters on the balancer come and go without harm to anyone else's.

use anyhow::Result;
use xtask::lab::{Lab, Node, SERVICE, Signal, Turnout, wait_until};

use super::{HASTY, Matrix, start, wait_for_reason, wait_until_up};
use crate::support::{
    farm::{Farm, web_config},
    footprint,
};

/// How many filters for checks there are.
fn count(balancer: &Node) -> Result<usize> {
    let show = |hook| balancer.run(&format!("tc filter show dev lan0 {hook}"));
    let filters = show("ingress")? + &show("egress")?;
    Ok(filters
        .lines()
        .filter(|line| line.contains(" turnout_check ") || line.contains(" turnout_reply "))
        .count())
}

#[test]
fn they_are_replaced_after_a_kill_mended_and_removed() -> Result<()> {
    let (lab, matrix) = (Lab::new(1)?, Matrix::new(SERVICE, &["gue"]));
    let balancer = &lab.balancer;
    lab.backends[0].hold(SERVICE)?;
    let before = footprint(balancer)?;
    let mut turnout = start(balancer, &matrix.services(&lab.backends, &["type = 'tcp'"], HASTY))?;
    wait_for_reason(&turnout, 0, "connection refused")?;
    turnout.kill();
    turnout.start()?;
    assert_eq!(count(balancer)?, 2);

    balancer.run("tc qdisc delete dev lan0 clsact")?;
    let _servers = matrix.serve(&lab.backends[0])?;
    wait_until_up(&turnout, 0)?;

    turnout.signal(Signal::SIGTERM)?;
    turnout.finish()?;
    assert_eq!(count(balancer)?, 0);
    turnout.start()?;
    turnout.kill();
    turnout.run("detach")?;
    assert_eq!(footprint(balancer)?, before);
    Ok(())
}

#[test]
fn other_programs_filters_stay() -> Result<()> {
    let (lab, matrix) = (Lab::new(1)?, Matrix::new(SERVICE, &["l2"]));
    let balancer = &lab.balancer;
    lab.backends[0].hold(SERVICE)?;
    let _servers = matrix.serve(&lab.backends[0])?;
    balancer.run("tc qdisc add dev lan0 clsact")?;
    for hook in ["ingress", "egress"] {
        // It matches nothing.
        balancer
            .run(&format!("tc filter add dev lan0 {hook} priority 1 bpf bytecode '1,6 0 0 0'"))?;
    }
    let before = footprint(balancer)?;
    let turnout = start(balancer, &matrix.thorough(&lab.backends, 10))?;
    wait_until_up(&turnout, 0)?;
    turnout.run("detach")?;
    assert_eq!(footprint(balancer)?, before);
    Ok(())
}

#[test]
fn without_room_for_them_checks_go_to_the_own_address() -> Result<()> {
    let farm = Farm::new(1)?;
    farm.balancer.run("tc qdisc add dev lan0 ingress")?;
    let turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends))?;
    wait_until_up(&turnout, 0)?;
    assert!(turnout.log().contains("checks go to backends' own addresses"), "{}", turnout.log());

    farm.balancer.run("tc qdisc delete dev lan0 ingress")?;
    wait_until("the filters are there", || Ok(count(&farm.balancer)? == 2))
}

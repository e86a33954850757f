//! A controller that takes longer than the idle timeout to put a change in force.

use anyhow::Result;
use xtask::lab::{Signal, wait_until};

use super::rig::{Config, Rig, Transport, all_talk, outwait_short_idle_timeout, pinned};

#[test]
fn the_time_that_a_start_takes_does_not_count_towards_a_move() -> Result<()> {
    let mut rig = Rig::start(Config::new(2).short_idle_timeout().set("check", "'none'"))?;
    let held = rig.open(Transport::Tcp, 20)?;
    rig.turnout.kill();
    rig.edit(|config| config.without(1))?;
    let mut controller = rig.turnout.spawn(&format!("run {}", rig.turnout.file()))?;
    wait_until("it builds its maps", || pinned::is_switching(&rig.lab.balancer))?;
    controller.signal(Signal::SIGSTOP)?;
    for _ in 0..2 {
        outwait_short_idle_timeout();
        all_talk(&held)?;
    }
    controller.signal(Signal::SIGCONT)?;
    wait_until("it answers", || Ok(rig.turnout.try_run("status")?.code == Some(0)))?;
    assert!(rig.count("moving_slots")? > 0);
    all_talk(&held)
}

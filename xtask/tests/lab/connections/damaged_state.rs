//! State that `run` cannot use is refused, and left forwarding.

use std::sync::atomic::Ordering;

use anyhow::Result;

use super::rig::{
    Config, Crowd, Rig, Transport,
    pinned::{self, Words},
};
use crate::support::assert_refused;

/// Runs `damage` with no controller and traffic flowing. It must undo what it does.
fn survives(damage: impl FnOnce(&Rig, &dyn Fn(&[&str]) -> Result<()>) -> Result<()>) -> Result<()> {
    let mut rig = Rig::start(Config::new(3))?;
    let crowd = Crowd::small(&rig, Transport::Tcp)?;
    rig.turnout.run("drain web-1")?;
    rig.turnout.kill();

    let attached = pinned::link_and_program(&rig.lab.balancer)?;
    damage(&rig, &|words| {
        assert_refused(&rig.turnout.try_run(&format!("run {}", rig.turnout.file()))?, words);
        assert_eq!(pinned::link_and_program(&rig.lab.balancer)?, attached);
        crowd.wait_for_round()
    })?;

    rig.turnout.start()?;
    assert_eq!(rig.backend(1)?["state"], "draining");
    crowd.finish()?.assert_unbroken();
    Ok(())
}

#[test]
fn a_damaged_or_later_drain_file_is_refused() -> Result<()> {
    const FILE: &str = "/var/lib/turnout/default/drains.json";
    survives(|rig, run_is_refused| {
        for (contents, why) in [
            ("", "damaged"),
            (r#"{"version": 1, "drains": {"echo": ["we"#, "damaged"),
            (r#"{"version": 1, "drains": 7}"#, "damaged"),
            (r#"{"version": 2, "drains": 7}"#, "version 2"),
        ] {
            rig.lab.balancer.write(FILE, contents)?;
            run_is_refused(&[FILE, why, "deleting the file"])?;
        }
        rig.lab.balancer.run(&format!("rm {FILE}")).map(drop)
    })
}

#[test]
fn foreign_pins_are_refused() -> Result<()> {
    survives(|rig, run_is_refused| {
        let stranger = format!("{}/stranger", pinned::DIR);
        rig.lab.balancer.run(&format!("mkdir {stranger}"))?;
        run_is_refused(&[pinned::DIR, "\"stranger\"", "turnout detach"])?;
        rig.lab.balancer.run(&format!("rmdir {stranger}")).map(drop)
    })
}

#[test]
fn an_image_of_another_program_or_a_later_release_is_refused() -> Result<()> {
    const MAGIC: usize = 0;
    const LAYOUT_VERSION: usize = 1;
    survives(|rig, run_is_refused| {
        let image = Words::open(&rig.lab.balancer, "image")?;
        for (word, why) in [(MAGIC, "not Turnout's"), (LAYOUT_VERSION, "a later release")] {
            image.all()[word].fetch_add(1, Ordering::Relaxed);
            run_is_refused(&[pinned::DIR, why])?;
            image.all()[word].fetch_sub(1, Ordering::Relaxed);
        }
        Ok(())
    })
}

//! Changing the file under a running balancer.
//!
//! `client -- router -- balancer, web-1, web-2`

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Signal, Turnout, wait_until};

use crate::support::{
    assert_refused,
    farm::{Farm, WEB, service, web_config, web_service},
};

#[test]
fn reload_returns_with_the_new_file_in_force() -> Result<()> {
    let farm = Farm::new(2)?;
    let turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends[..1]))?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);

    turnout.reload(&web_config(&farm.backends))?;
    turnout.wait_for_state("web", "web-2", "up")?;
    assert_eq!(farm.answering(WEB)?, ["web-1", "web-2"]);

    turnout.reload(&web_config(&farm.backends[1..]))?;
    assert_eq!(farm.answering(WEB)?, ["web-2"]);
    Ok(())
}

#[test]
fn plan_knows_which_change_of_xdp_needs_force() -> Result<()> {
    let farm = Farm::new(1)?;
    let file = |xdp| format!("xdp = '{xdp}'\n{}", web_config(&farm.backends));
    let turnout = Turnout::started(&farm.balancer, &file("auto"))?;
    for (xdp, needs_force) in
        [("native", false), ("generic", true), ("auto", false), ("native", true)]
    {
        turnout.write(&file(xdp))?;
        assert_eq!(turnout.json("plan")?["needs_force"], needs_force, "{xdp}");
        assert_eq!(turnout.try_run("reload")?.code != Some(0), needs_force, "{xdp}");
        turnout.run("reload --force")?;
    }
    Ok(())
}

#[test]
fn sighup_reloads() -> Result<()> {
    let farm = Farm::new(2)?;
    let mut turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends[..1]))?;
    turnout.write(&web_config(&farm.backends[1..]))?;
    turnout.signal(Signal::SIGHUP)?;

    wait_until("web-2 is listed", || Ok(turnout.backend("web", "web-2").is_ok()))?;
    turnout.wait_for_state("web", "web-2", "up")?;
    assert_eq!(farm.answering(WEB)?, ["web-2"]);
    Ok(())
}

#[test]
fn a_bad_file_leaves_the_old_one_running() -> Result<()> {
    let farm = Farm::on(Lab::builder().backends(2).far_backends(1).build()?)?;
    let mut turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends[..1]))?;
    let digest = turnout.service("web")?["table_digest"].clone();

    // Each file also has a valid change, which must not be applied either.
    let changed = web_config(&farm.backends[1..]);
    let off_link = service("other", "192.0.2.11:80", "l2", &farm.far_backends, Family::V4);
    for (config, words) in [
        (format!("{changed}tabel_size = 251"), ["default.toml:6", "table_size"]),
        (format!("{changed}{off_link}"), ["default.toml:9", "10.2.0.11"]),
        (changed.replace("'lan0'", "['lan0', 'lan9']"), ["default.toml:1", "lan9"]),
    ] {
        turnout.write(&config)?;
        assert_refused(&turnout.try_run("reload")?, &words);
        assert_eq!(turnout.service("web")?["table_digest"], digest);
        assert_eq!(farm.answering(WEB)?, ["web-1"]);
    }

    turnout.write(&format!("{changed}on_sighup = true"))?;
    turnout.signal(Signal::SIGHUP)?;
    wait_until("the error is logged", || Ok(turnout.log().contains("on_sighup")))?;
    assert_eq!(turnout.service("web")?["table_digest"], digest);
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    Ok(())
}

#[test]
fn included_files_come_and_go() -> Result<()> {
    let farm = Farm::new(2)?;
    let web_v6 = SERVICE.port(Family::V6, 80);
    farm.balancer.write("/run/lab/services/web.toml", web_service(&farm.backends[..1]))?;
    let turnout =
        Turnout::started(&farm.balancer, "interface = 'lan0'\ninclude = 'services/*.toml'")?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);

    let six = service("six", &web_v6.to_string(), "ipip", &farm.backends[1..], Family::V6);
    farm.balancer.write("/run/lab/services/six.toml", six)?;
    farm.balancer.run("rm /run/lab/services/web.toml")?;
    turnout.run("reload")?;
    assert_eq!(farm.answering(web_v6)?, ["web-2"]);
    assert!(farm.client.curl(&format!("--max-time 0.5 http://{WEB}/")).is_err());
    Ok(())
}

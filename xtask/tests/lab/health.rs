//! Checks take a backend out and put it back.
//!
//! `client -- router -- balancer, web-1, web-2`

use anyhow::Result;
use xtask::lab::{Family, SERVICE, Turnout, WEB_ROOT};

use crate::support::farm::{Farm, WEB, service};

const FAST: &str = "interval = '50ms', timeout = '500ms'";

/// `check` is the inside of the check's table.
fn start(farm: &Farm, family: Family, check: &str) -> Result<Turnout> {
    let service = service("web", &WEB.to_string(), "l2", &farm.backends, family);
    let config = format!("interface = 'lan0'\n{service}check = {{ {check}, {FAST} }}");
    let turnout = Turnout::started(&farm.balancer, &config)?;
    expect_in(farm, &turnout)?;
    Ok(turnout)
}

fn expect_out(farm: &Farm, turnout: &Turnout) -> Result<()> {
    turnout.wait_for_state("web", "web-2", "down")?;
    assert!(turnout.backend("web", "web-2")?["reason"].is_string());
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    Ok(())
}

fn expect_in(farm: &Farm, turnout: &Turnout) -> Result<()> {
    turnout.wait_for_state("web", "web-2", "up")?;
    assert_eq!(farm.answering(WEB)?, ["web-1", "web-2"]);
    Ok(())
}

#[test]
fn tcp_notices_a_closed_port() -> Result<()> {
    for family in Family::BOTH {
        let mut farm = Farm::new(2)?;
        let turnout = start(&farm, family, "type = 'tcp'")?;
        drop(farm.servers.pop());
        expect_out(&farm, &turnout)?;
        let _nginx = farm.backends[1].start_nginx()?;
        expect_in(&farm, &turnout)?;
    }
    Ok(())
}

#[test]
fn http_notices_a_wrong_status_and_a_wrong_body() -> Result<()> {
    let page = format!("{WEB_ROOT}/files/health");
    for family in Family::BOTH {
        let farm = Farm::new(2)?;
        for backend in &farm.backends {
            backend.write(&page, "all is well")?;
        }
        let turnout =
            start(&farm, family, "type = 'http', path = '/files/health', contains = 'well'")?;
        let patient = &farm.backends[1];

        patient.run(&format!("rm {page}"))?;
        expect_out(&farm, &turnout)?;
        patient.write(&page, "well again")?;
        expect_in(&farm, &turnout)?;
        patient.write(&page, "sick")?;
        expect_out(&farm, &turnout)?;
    }
    Ok(())
}

#[test]
fn udp_notices_a_closed_port() -> Result<()> {
    for family in Family::BOTH {
        let farm = Farm::new(2)?;
        let serve =
            |i: usize| farm.backends[i].serve_udp(farm.backends[i].address.port(family, 53));
        let (_first, second) = (serve(0)?, serve(1)?);
        // At this pace the kernel would withhold most errors, and silence passes.
        farm.backends[1].set_sysctl("ipv4/icmp_ratelimit", 0)?;
        farm.backends[1].set_sysctl("ipv6/icmp/ratelimit", 0)?;
        let turnout = start(&farm, family, "type = 'udp', port = 53")?;

        drop(second);
        expect_out(&farm, &turnout)?;
        let _second = serve(1)?;
        expect_in(&farm, &turnout)?;
    }
    Ok(())
}

#[test]
fn ping_notices_a_silent_host() -> Result<()> {
    // It has the service's family, whatever the backend's.
    let ignore = "ipv4/icmp_echo_ignore_all";
    for family in Family::BOTH {
        let farm = Farm::new(2)?;
        let turnout = start(&farm, family, "type = 'ping'")?;
        farm.backends[1].set_sysctl(ignore, 1)?;
        expect_out(&farm, &turnout)?;
        farm.backends[1].set_sysctl(ignore, 0)?;
        expect_in(&farm, &turnout)?;
    }
    Ok(())
}

#[test]
fn with_all_down_traffic_is_spread_over_all() -> Result<()> {
    let farm = Farm::new(2)?;
    let turnout = start(&farm, Family::V4, "type = 'ping'")?;
    farm.backends[1].set_sysctl("ipv4/icmp_echo_ignore_all", 1)?;
    expect_out(&farm, &turnout)?;

    farm.backends[0].set_sysctl("ipv4/icmp_echo_ignore_all", 1)?;
    turnout.wait_for_state("web", "web-1", "down")?;
    assert_eq!(farm.answering(WEB)?, ["web-1", "web-2"]);
    Ok(())
}

#[test]
fn a_backend_that_is_down_at_the_start_gets_nothing() -> Result<()> {
    let mut farm = Farm::new(2)?;
    drop(farm.servers.pop());
    let web = SERVICE.port(Family::V6, 80);
    let service = service("web", &web.to_string(), "ipip", &farm.backends, Family::V4);
    let turnout = Turnout::started(&farm.balancer, &format!("interface = 'lan0'\n{service}"))?;

    assert_eq!(farm.answering(web)?, ["web-1"]);
    assert_eq!(turnout.backend("web", "web-2")?["state"], "down");
    Ok(())
}

//! What keeps clients from a backend takes it down, and the reason tells one fault from another.

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE};

use super::{HASTY, Matrix, start, wait_for, wait_for_reason, wait_until_up};
use crate::support::farm::{Farm, WEB, web_service};

const NO_ADDRESS: &str = "though its own address answers: it lacks the service address";

#[test]
fn a_lost_tunnel_or_address_is_named() -> Result<()> {
    let (lab, matrix) = (Lab::new(1)?, Matrix::all(SERVICE));
    let backend = &lab.backends[0];
    backend.hold(SERVICE)?;
    let _servers = matrix.serve(backend)?;
    let services = |check| matrix.services(&lab.backends, &[check], HASTY);
    let turnout = start(&lab.balancer, &services("type = 'tcp'"))?;
    let is_lost = |reason: Option<&str>| reason.is_some_and(|it| it.contains(NO_ADDRESS));

    for check in ["type = 'tcp'", "type = 'ping'"] {
        turnout.reload(&format!("interface = 'lan0'\n{}", services(check)))?;
        wait_until_up(&turnout, 0)?;
        backend.run(&format!(
            "turnout backend --interface lan0 --address {} {}",
            SERVICE.v4, SERVICE.v6
        ))?;
        wait_for(&turnout, 0, |name, reason| match name.starts_with("l2") {
            true => reason.is_none(),
            false => is_lost(reason) && reason.is_some_and(|it| it.ends_with("or the tunnel")),
        })?;
        backend.run("turnout backend --interface lan0 --remove")?;
        wait_for(&turnout, 0, |_, reason| is_lost(reason))?;
        backend.hold(SERVICE)?;
    }
    wait_until_up(&turnout, 0)
}

#[test]
fn a_closed_port_and_a_dead_host_are_not_mistaken_for_it() -> Result<()> {
    let (lab, matrix) = (Lab::new(1)?, Matrix::new(SERVICE, &["ipip"]));
    let backend = &lab.backends[0];
    backend.hold(SERVICE)?;
    let turnout = start(&lab.balancer, &matrix.services(&lab.backends, &["type = 'http'"], HASTY))?;
    wait_for_reason(&turnout, 0, ": connection refused")?;

    let own = Family::BOTH.map(|f| [8000, 8001, 8002, 8003].map(|p| backend.address.port(f, p)));
    let nginx = backend.start_nginx_at(own.as_flattened())?;
    wait_for_reason(&turnout, 0, "the server does not listen on the service address")?;
    drop(nginx);

    for family in Family::BOTH {
        backend.run(&format!("ip route add blackhole {}", lab.balancer.address.of(family)))?;
    }
    wait_for_reason(&turnout, 0, ": no answer within 600ms")
}

#[test]
fn a_check_of_another_port_has_the_path_probed_too_even_while_drained() -> Result<()> {
    let farm = Farm::new(2)?;
    let patient = &farm.backends[1];
    let serve = |i: usize| farm.backends[i].serve_udp(farm.backends[i].address.port(Family::V4, 9));
    let _health = [serve(0)?, serve(1)?];
    let check = format!("check = {{ type = 'udp', port = 9, {HASTY} }}");
    let turnout = start(&farm.balancer, &(web_service(&farm.backends) + &check))?;
    wait_until_up(&turnout, 1)?;

    patient.run("turnout backend --interface lan0 --remove")?;
    wait_for_reason(&turnout, 1, NO_ADDRESS)?;
    wait_until_up(&turnout, 0)?;
    assert_eq!(farm.answering(WEB)?, ["web-1"]);
    turnout.run("drain web-2")?;
    patient.hold(SERVICE)?;
    wait_until_up(&turnout, 1)
}

/// It would route its checks back to the balancer, which gives them to the other backend.
#[test]
fn a_backend_that_forwards_ip_and_loses_the_address_is_down() -> Result<()> {
    let (lab, matrix) = (Lab::new(2)?, Matrix::new(SERVICE, &["l2", "ipip"]));
    lab.backends.iter().try_for_each(|backend| backend.hold(SERVICE))?;
    let _servers = [matrix.serve(&lab.backends[0])?, matrix.serve(&lab.backends[1])?];
    let patient = &lab.backends[1];
    patient.set_sysctl("ipv4/ip_forward", 1)?;
    patient.set_sysctl("ipv6/conf/all/forwarding", 1)?;
    let turnout = start(&lab.balancer, &matrix.services(&lab.backends, &["type = 'tcp'"], HASTY))?;
    wait_until_up(&turnout, 1)?;

    for family in Family::BOTH {
        let address = SERVICE.of(family);
        patient.run(&format!("ip address flush dev lo to {address}"))?;
    }
    wait_for(&turnout, 1, |_, reason| reason.is_some_and(|it| it.contains(NO_ADDRESS)))?;
    wait_until_up(&turnout, 0)
}

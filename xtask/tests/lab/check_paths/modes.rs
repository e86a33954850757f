//! A backend that listens only on the service's addresses is up, in every mode and family.

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, wait_until};

use super::{Matrix, PATIENT, reasons, start, wait_for_reason, wait_until_up};
use crate::support::counters::kernel_counter;

#[test]
fn long_exchanges_pass_at_the_start_and_for_a_reloads_backends() -> Result<()> {
    let (lab, matrix) = (Lab::new(2)?, Matrix::all(SERVICE));
    lab.backends.iter().try_for_each(|backend| backend.hold(SERVICE))?;
    let _servers = [matrix.serve(&lab.backends[0])?, matrix.serve(&lab.backends[1])?];
    let turnout = start(&lab.balancer, &matrix.thorough(&lab.backends[..1], 4000))?;
    let all_up = |backend| -> Result<()> {
        let reasons = reasons(&turnout, backend)?;
        assert!(reasons.iter().all(|(_, reason)| reason.is_none()), "{reasons:#?}");
        Ok(())
    };
    all_up(0)?;

    // Now the segments are split, and their checksums finished, only after they were wrapped.
    lab.balancer.run("ethtool --offload lan0 tx on")?;
    turnout.reload(&format!("interface = 'lan0'\n{}", matrix.thorough(&lab.backends, 4001)))?;
    all_up(1)?;

    let status = turnout.status()?;
    for service in status["services"].as_array().into_iter().flatten() {
        let counts = [0, 1].map(|backend| &service["backends"][backend]["packets"]);
        assert_eq!([counts[0], counts[1], &service["tracked_flows"]], [0, 0, 0], "{service}");
    }
    let mut drops = status["drops"].as_object().into_iter().flatten();
    assert!(drops.all(|(_, count)| count == 0), "{}", status["drops"]);
    Ok(())
}

#[test]
fn a_closed_udp_port_is_noticed() -> Result<()> {
    let (lab, matrix) = (Lab::new(1)?, Matrix::all(SERVICE));
    let backend = &lab.backends[0];
    backend.hold(SERVICE)?;
    // At this pace the kernel would withhold most errors, and silence passes.
    backend.set_sysctl("ipv4/icmp_ratemask", 0)?;
    backend.set_sysctl("ipv6/icmp/ratemask", "\n")?;
    let servers = matrix.serve(backend)?;
    let turnout =
        start(&lab.balancer, &matrix.services(&lab.backends, &["type = 'udp'"], PATIENT))?;
    wait_until_up(&turnout, 0)?;
    drop(servers);
    wait_for_reason(&turnout, 0, "connection refused")?;
    let _servers = matrix.serve(backend)?;
    wait_until_up(&turnout, 0)
}

/// A port that a check has used goes to the host's own connections sooner or later.
#[test]
fn the_hosts_own_connections_are_left_alone() -> Result<()> {
    let lab = Lab::new(1)?;
    let (balancer, backend) = (&lab.balancer, &lab.backends[0]);
    backend.hold(SERVICE)?;
    let _nginx = backend.start_nginx_on(&[8000, 8001, 8002, 8003])?;
    balancer.set_sysctl("ipv4/ip_local_port_range", "40000 40015")?;
    let services =
        Matrix::new(SERVICE, &["gre"]).services(&lab.backends, &["type = 'tcp'"], PATIENT);
    let _turnout = start(balancer, &services)?;
    wait_until("checks have used every port", || Ok(kernel_counter(balancer, "TcpOutRsts")? > 60))?;

    for address in [backend.address.port(Family::V4, 8000), SERVICE.port(Family::V4, 8000)] {
        // The server closes first, so the few ports are free again at once.
        let answers = balancer
            .curl(&format!("--http1.0 --ignore-content-length http://{address}/?[1-30]"))?;
        assert_eq!(answers.lines().filter(|name| *name == "web-1").count(), 30);
    }
    Ok(())
}

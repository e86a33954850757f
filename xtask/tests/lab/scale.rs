//! What must not grow with the number of services, and what must work however large they are.
//!
//! `balancer -- gateway`

use anyhow::{Context, Result};
use xtask::lab::{
    Family, INTERFACE, Kind, MinimalLab, Outcome, SERVICE, Signal, Turnout, frame, wait_until,
};

/// Each service has a pool of its own, which `10.8.0.1` is in.
fn file(services: u16, protocol: &str, keys: &str, first_weight: u16) -> String {
    let service = |nth| {
        let (port, weight) = (1000 + nth, if nth == 0 { first_weight } else { 1 });
        format!(
            "[service.s{nth}]\nlisten = '{}:{port}/{protocol}'\nforward = 'ipip'\ncheck = 'none'\n\
             {keys}\nbackends = [{{ address = '10.8.0.1', weight = {weight} }}, \
             {{ address = '10.8.0.2', weight = {} }}]\n",
            SERVICE.v4,
            20 + nth
        )
    };
    format!("interface = '{INTERFACE}'\n{}", (0..services).map(service).collect::<String>())
}

/// On Linux 6.1, each call of bpf(2) that changes a map of maps, a link or an array of programs
/// waits for RCU. This lists every call that changes anything.
fn changing_calls_of_a_reload(services: u16) -> Result<Vec<String>> {
    const READ_ONLY: [&str; 3] =
        ["BPF_PROG_TEST_RUN", "BPF_MAP_LOOKUP_ELEM", "BPF_OBJ_GET_INFO_BY_FD"];
    // No flow is recorded, so no sweep adds waits of its own as time passes.
    let file = |weight| file(services, "udp", "table_size = 251\nidle_timeout.udp = '0s'", weight);
    let lab = MinimalLab::new()?;
    let turnout = Turnout::started(&lab.balancer, &file(1))?;
    let id = turnout.id().context("no controller")?;
    let mut trace =
        lab.balancer.spawn(&format!("strace --follow-forks --trace=bpf --attach={id}"))?;
    wait_until("the clock is seen to be read", || Ok(trace.log().contains(READ_ONLY[0])))?;

    let digest = turnout.service("s0")?["table_digest"].clone();
    turnout.reload(&file(9))?;
    assert_ne!(turnout.service("s0")?["table_digest"], digest);
    wait_until("the controller has waited", || Ok(trace.log().contains("BPF_MAP_UPDATE_ELEM")))?;
    trace.signal(Signal::SIGTERM)?;
    let log = trace.finish()?.stderr;
    let commands = log.split("bpf(").skip(1).filter_map(|call| call.split(',').next());
    Ok(commands.filter(|command| !READ_ONLY.contains(command)).map(String::from).collect())
}

#[test]
fn a_reload_waits_for_rcu_once_however_many_services_there_are() -> Result<()> {
    for services in [1, 1000] {
        assert_eq!(changing_calls_of_a_reload(services)?, ["BPF_MAP_UPDATE_ELEM"], "{services}");
    }
    Ok(())
}

/// The clocks of ten million moving slots take more than that.
#[test]
fn a_drain_may_outgrow_the_largest_flat_image() -> Result<()> {
    let lab = MinimalLab::new()?;
    let file = file(10, "tcp", "scheduler = 'modulo'\ntable_size = 1048573", 1);
    let turnout = Turnout::started(&lab.balancer, &file)?;
    assert_eq!(lab.balancer.attached_program(INTERFACE)?.image_pages()?, 1);
    turnout.run("drain 10.8.0.2")?;
    let program = lab.balancer.attached_program(INTERFACE)?;
    assert!(program.image_pages()? > 1);
    for port in 40_000..40_200 {
        let (client, service) = (([100, 64, 0, 1], port).into(), SERVICE.port(Family::V4, 1000));
        let sent = program.run(&frame(Kind::Syn, client, service, &[]))?;
        assert!(matches!(&sent, Outcome::Sent(out) if out[30..34] == [10, 8, 0, 1]), "{sent:?}");
    }
    Ok(())
}

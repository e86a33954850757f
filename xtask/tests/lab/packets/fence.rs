//! A cluster's member whose controller is frozen past its lease, in every mode.

use anyhow::Result;
use xtask::lab::{
    Etcd, Family, INTERFACE, Outcome, Packet, SERVICE, Signal, Transport, wait_until,
};

use super::{
    Bench, client,
    every_mode::{TCP_AND_UDP, quiet_lab, services},
    service,
};
use crate::support::{
    json::number,
    modes::Mode,
    shapes::{fragments, with_options},
};

#[test]
fn nothing_reaches_a_primary_once_the_lease_has_run_out() -> Result<()> {
    let lab = quiet_lab(1500)?;
    let etcd = Etcd::start(std::slice::from_ref(&lab.balancer))?;
    let mut bench = Bench::in_lab(lab, &etcd.table(), "")?;
    let other = service("other", "'192.0.2.10:80'", "l2", "'10.0.0.11'");
    let services = services(|_| "scheduler = 'failover'\ntable_size = 11") + &other;
    bench.lab.balancer.write("/run/lab/services.toml", services)?;
    bench.turnout.run("cluster apply /run/lab/services.toml")?;
    bench.program = bench.lab.balancer.attached_program(INTERFACE)?;
    let mut ports = 2000..;
    let mut converse = |bench: &Bench| {
        let mut open = Vec::new();
        wait_until("every service has a primary", || {
            open = bench.conversations(ports.next().unwrap_or_default()).unwrap_or_default();
            Ok(!open.is_empty())
        })
        .map(|()| open)
    };
    // A service without a primary refuses, which the conversations would take for an answer.
    wait_until("the seats are filled", || {
        let has_primary =
            |mode: Mode| Ok(bench.turnout.service(&mode.name())?["primary"].is_string());
        Ok(Mode::all().map(has_primary).collect::<Result<Vec<_>>>()?.iter().all(|has| *has))
    })?;
    let open = converse(&bench)?;

    bench.turnout.signal(Signal::SIGSTOP)?;
    let request = open[0].request.frame();
    wait_until("the lease runs out", || Ok(bench.program.run(&request)? == Outcome::Dropped))?;
    for (conversation, id) in open.iter().zip(1..) {
        let request = conversation.request.clone().carrying(&[7; 100]).frame();
        let (mut shapes, mode) = (fragments(&request, id, 64)?, conversation.mode);
        shapes.extend([with_options(&request, 8)?, request]);
        let first = |transport| Packet::new(transport, client(mode.service, 999), mode.listen());
        shapes.extend(TCP_AND_UDP.map(|transport| first(transport).frame()));
        shapes.iter().for_each(|frame| bench.assert_dropped(frame));
        if mode.is_nat() {
            bench.sent(&conversation.reply.frame())?;
        }
    }
    let web = SERVICE.port(Family::V4, 80);
    bench.sent(&Packet::new(Transport::syn(1), client(Family::V4, 999), web).frame())?;

    bench.turnout.signal(Signal::SIGCONT)?;
    for mode in Mode::all() {
        assert!(
            number(&bench.turnout.service(&mode.name())?["drops"]["fenced"])? >= 12,
            "{mode:?}"
        );
    }
    converse(&bench).map(drop)
}

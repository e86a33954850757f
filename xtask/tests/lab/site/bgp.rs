//! The files in `deploy`, with the real BIRD on one balancer and the real FRR on another.

use anyhow::Result;
use xtask::lab::{BgpRouter, Family, Lab, SERVICE, Turnout};

use crate::support::{farm::service, json::number};

#[test]
fn bird_and_frr_advertise_both_families_and_nothing_else() -> Result<()> {
    let lab = Lab::new(1)?;
    let balancers = [lab.balancer.clone(), lab.add_near("second", 3)?];
    let router = BgpRouter::start(&lab, &balancers)?;
    let backend = &lab.backends[0];
    backend.hold(SERVICE)?;
    let _nginx = backend.start_nginx()?;
    let _daemons = [balancers[0].start_bird()?, balancers[1].start_frr()?];
    let mut turnouts = Vec::new();
    for (node, table) in balancers.iter().zip([100, 254]) {
        node.run("ip route add blackhole 203.0.113.1")?;
        let services = Family::BOTH.map(|family| {
            let listen = SERVICE.port(family, 80).to_string();
            service(&format!("{family:?}"), &listen, "l2", &lab.backends, family)
        });
        let head = format!("interface = 'lan0'\n[announce]\ntable = {table}\nlinger = '0s'\n");
        turnouts.push(Turnout::started(node, &(head + &services.concat()))?);
    }
    router.wait_for_paths(SERVICE, &[0, 1])?;
    for family in Family::BOTH {
        lab.client.spread(SERVICE.port(family, 80), 40)?;
        for turnout in &turnouts {
            turnout.wait_for_state(&format!("{family:?}"), "web-1", "up")?;
            assert!(number(&turnout.backend(&format!("{family:?}"), "web-1")?["packets"])? > 0);
        }
    }
    let learnt = lab.router.run("ip -4 route show proto bird")?;
    assert_eq!(learnt.lines().filter(|line| !line.contains("nexthop")).count(), 1, "{learnt}");

    for (drained, other) in [(0, 1), (1, 0)] {
        turnouts[drained].run("drain --self")?;
        router.wait_for_paths(SERVICE, &[other])?;
        turnouts[drained].run("enable --self")?;
        router.wait_for_paths(SERVICE, &[0, 1])?;
    }
    turnouts.iter().try_for_each(|turnout| turnout.run("detach").map(drop))?;
    router.wait_for_paths(SERVICE, &[])
}

//! The files in `deploy`, with the real BIRD on one balancer and the real FRR on another.

use anyhow::Result;
use xtask::lab::{Family, SERVICE, Site, Turnout};

use crate::{connections::rig::number, farm::service};

#[test]
fn bird_and_frr_advertise_both_families_and_nothing_else() -> Result<()> {
    let site = Site::new(2, 1)?;
    let backend = &site.lab.backends[0];
    backend.hold(SERVICE)?;
    let _nginx = backend.start_nginx()?;
    let _daemons = [site.balancers[0].start_bird()?, site.balancers[1].start_frr()?];
    let mut turnouts = Vec::new();
    for (node, table) in site.balancers.iter().zip([100, 254]) {
        node.run("ip route add blackhole 203.0.113.1")?;
        let services = Family::BOTH.map(|family| {
            let listen = SERVICE.port(family, 80).to_string();
            service(&format!("{family:?}"), &listen, "l2", &site.lab.backends, family)
        });
        let head = format!("interface = 'lan0'\n[announce]\ntable = {table}\nlinger = '0s'\n");
        turnouts.push(Turnout::started(node, &(head + &services.concat()))?);
    }
    site.wait_for_paths(SERVICE, &[0, 1])?;
    for family in Family::BOTH {
        site.lab.client.spread(SERVICE.port(family, 80), 40)?;
        for turnout in &turnouts {
            turnout.wait_for_state(&format!("{family:?}"), "web-1", "up")?;
            assert!(number(&turnout.backend(&format!("{family:?}"), "web-1")?["packets"])? > 0);
        }
    }
    let learnt = site.lab.router.run("ip -4 route show proto bird")?;
    assert_eq!(learnt.lines().filter(|line| !line.contains("nexthop")).count(), 1, "{learnt}");

    for (drained, other) in [(0, 1), (1, 0)] {
        turnouts[drained].run("drain --self")?;
        site.wait_for_paths(SERVICE, &[other])?;
        turnouts[drained].run("enable --self")?;
        site.wait_for_paths(SERVICE, &[0, 1])?;
    }
    turnouts.iter().try_for_each(|turnout| turnout.run("detach").map(drop))?;
    site.wait_for_paths(SERVICE, &[])
}

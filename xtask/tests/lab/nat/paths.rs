//! TCP, UDP and bulk data over each way through the balancer.

use anyhow::Result;
use xtask::lab::{SERVICE, Subnet};

use super::site::{Site, in_every_mode};
use crate::support::{counters::kernel_counter, json::number, modes::Mode};

in_every_mode!(one_interface, two_interfaces, generic_mode);

fn one_interface(mode: Mode) -> Result<()> {
    carries_everything(&Site::new(mode, 2)?, "native", Subnet::NEAR, 100_000_000)
}

fn two_interfaces(mode: Mode) -> Result<()> {
    carries_everything(&Site::with_two_interfaces(mode, 2)?, "native", Subnet::FAR, 4_000_000)
}

fn generic_mode(mode: Mode) -> Result<()> {
    if mode.growth() == 0 {
        carries_everything(&Site::with_two_interfaces(mode, 2)?, "generic", Subnet::FAR, 4_000_000)
    } else {
        carries_everything(&Site::new(mode, 2)?, "generic", Subnet::NEAR, 4_000_000)
    }
}

fn carries_everything(site: &Site, xdp: &str, backends_link: Subnet, bytes: usize) -> Result<()> {
    let (mode, web) = (site.mode, site.mode.web());
    let names = Vec::from_iter(site.nodes.iter().map(|node| node.name.clone()));
    let udp = SERVICE.port(mode.service, 53);
    let serve =
        |nth: usize| site.nodes[nth].serve_udp(site.nodes[nth].address.port(mode.backends, 5353));
    let _udp_servers = [serve(0)?, serve(1)?];
    let udp_service = mode.table("udp", &[format!("{udp}/udp")], &site.nodes, &[5353]);
    let turnout = site.start(&format!("xdp = '{xdp}'"), &udp_service)?;
    assert_eq!(turnout.status()?["interfaces"][0]["xdp"], xdp);

    assert_eq!(Vec::from_iter(site.client.spread(web, 60)?.into_keys()), names);
    let seen_as = if mode.is_dnat() { site.client.address } else { backends_link.balancer() };
    let seen = site.client.curl(&format!("http://{web}/client"))?;
    assert_eq!(seen, seen_as.of(mode.backends).to_string());

    let mut answers = (0..60).map(|_| site.client.ask_udp(udp)).collect::<Result<Vec<_>>>()?;
    answers.sort();
    answers.dedup();
    assert_eq!(answers, names);
    assert_eq!(number(&turnout.service("udp")?["replies"])?, 60);

    turnout.run(&format!("drain {}", site.backend(1)))?;
    site.transfer_both_ways(0, bytes)?;
    for node in site.nodes.iter().chain([&site.client]) {
        assert_eq!(kernel_counter(node, "TcpInCsumErrors")?, 0, "on {}", node.name);
    }
    Ok(())
}

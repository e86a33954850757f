//! `cargo xtask demo --cluster`: connections outlast a change of backends and a balancer's death.

use std::{iter, time::Instant};

use anyhow::{Result, ensure};
use xtask::lab::{Family, Held, Lab, Node, SERVICE, Site, Spread, Turnout, wait_until};

use super::{print_indented, print_spread, show, step};

const CONNECTIONS: usize = 300;

pub fn run() -> Result<()> {
    step("Building a site out of namespaces");
    println!("  client --- router (BIRD, ECMP) --+-- lb-1, lb-2, lb-3 (Turnout and BIRD)");
    println!("                                   +-- etcd-1, etcd-2, etcd-3");
    println!("                                   +-- web-1, web-2, web-3 (nginx)");
    let lab = Lab::new(3)?;
    let serve = |backend: &Node| backend.hold(SERVICE).and_then(|()| backend.start_nginx());
    let _servers: Vec<_> = lab.backends.iter().map(serve).collect::<Result<_>>()?;
    let mut site = Site::start(lab)?;
    println!("\n  The file of lb-1:");
    print_indented(&site.file(0));

    step("Publishing a service with two backends");
    publish(&site, 2)?;
    site.wait_until_whole()?;
    show_site(&site)?;
    let mut held = open(&site)?;

    step("Adding web-3, which moves a third of the slots");
    publish(&site, 3)?;
    held.extend(open(&site)?);
    wait_until("the balancers have each other's flows", || {
        let count = |member: &Turnout| Ok(member.json("flows")?["total"].as_u64());
        let counts: Vec<_> = site.cluster.members.iter().map(count).collect::<Result<_>>()?;
        Ok(counts.iter().all(|count| *count == counts[0]))
    })?;

    let leader = site.leader()?;
    step(&format!("Cutting the power of lb-{}, the leader", leader + 1));
    let cut = Instant::now();
    site.cut_power(leader)?;
    site.router.wait_for_paths(SERVICE, &site.live())?;
    println!("  The router has dropped it after {:.1?}.", cut.elapsed());
    site.wait_until_whole()?;
    println!("  Its lease has ended, and another leads, after {:.1?}.\n", cut.elapsed());
    show_site(&site)?;
    ask_again(&mut held)?;

    step(&format!("Starting lb-{} again", leader + 1));
    site.power_on(leader)?;
    site.wait_until_whole()?;
    show_site(&site)?;
    ask_again(&mut held)
}

fn publish(site: &Site, backends: usize) -> Result<()> {
    let listen = Family::BOTH.map(|family| SERVICE.port(family, 80).to_string());
    let nodes = &site.cluster.lab.backends[..backends];
    let backends: Vec<_> = nodes.iter().map(|node| node.address.v4.to_string()).collect();
    let file =
        format!("[service.web]\nlisten = {listen:?}\nforward = \"l2\"\nbackends = {backends:?}\n");
    print_indented(&file);
    let node = &site.cluster.nodes[0];
    node.write("/run/lab/services.toml", file)?;
    show(node, "turnout cluster apply /run/lab/services.toml")
}

fn show_site(site: &Site) -> Result<()> {
    show(&site.cluster.nodes[site.live()[0]], "turnout cluster status")?;
    show(&site.cluster.lab.router, &format!("ip route show {}", SERVICE.v4))
}

/// Each with the backend that answered it.
fn open(site: &Site) -> Result<Vec<(Held, String)>> {
    let lab = &site.cluster.lab;
    let open = || {
        let mut connection = Held::open(&lab.client)?;
        connection.ask().map(|backend| (connection, backend))
    };
    let held: Vec<_> = iter::repeat_with(open).take(CONNECTIONS).collect::<Result<_>>()?;
    let mut spread = Spread::new();
    held.iter().for_each(|(_, backend)| *spread.entry(backend.clone()).or_default() += 1);
    println!("\n  {CONNECTIONS} new connections stay open, to:");
    print_spread(lab, &spread);
    Ok(held)
}

fn ask_again(held: &mut [(Held, String)]) -> Result<()> {
    let answers = held.iter_mut().map(|(it, backend)| it.ask().is_ok_and(|now| now == *backend));
    let kept = answers.filter(|is_same| *is_same).count();
    println!("\n  {kept} of {} connections are still answered by their own backend.", held.len());
    ensure!(kept == held.len(), "connections have broken");
    Ok(())
}

//! 10 MB go up and down through a hop of 1,280 bytes that neither end knows of. NAT's turn is in
//! `nat::mtu`.

use anyhow::Result;
use xtask::lab::Subnet;

use super::*;
use crate::support::learned_mtu;

const NARROW: isize = 1280;
const BYTES: usize = 10_000_000;

/// Between the client and all else.
fn narrow_the_clients_way(lab: &Lab) -> Result<()> {
    lab.router.run(&format!("ip link set clients mtu {NARROW}"))?;
    for family in Family::BOTH {
        let (services, balancer) =
            (Subnet::SERVICES.prefix(family), lab.balancer.address.of(family));
        lab.router.run(&format!("ip route replace {services} via {balancer} mtu lock {NARROW}"))?;
    }
    Ok(())
}

/// Each sender finds the hop by itself. One that knew of it would tell the other by its MSS.
fn cross(transfer: &Transfer, fits_up: isize) -> Result<()> {
    let Transfer { client, server, web, .. } = *transfer;
    let forget = || [client, server].into_iter().try_for_each(forget_path_mtus);
    forget().and_then(|()| transfer.up())?;
    assert_eq!(learned_mtu(client, web.ip())?, Some(fits_up), "{web}");
    forget().and_then(|()| transfer.down())?;
    let peer = client.address.of(Family::of(web.ip()));
    assert_eq!(learned_mtu(server, peer)?, Some(NARROW), "{web}");
    Ok(())
}

#[test]
fn on_the_clients_side() -> Result<()> {
    let yard = Yard::new()?;
    narrow_the_clients_way(&yard)?;
    let mut modes = Mode::all().filter(|mode| !mode.is_nat());
    modes.try_for_each(|mode| cross(&yard.transfer(mode, BYTES), NARROW))
}

/// IPv6 loses a datagram to find the hop, as it would without a balancer.
#[test]
fn large_datagrams_find_it_too() -> Result<()> {
    let (yard, payload) = (Yard::new()?, noise(9000));
    narrow_the_clients_way(&yard)?;
    // Some kernels keep to this for UDP by themselves.
    yard.backends[0].set_sysctl("ipv4/route/min_pmtu", NARROW)?;
    for mode in Mode::all() {
        let (Ends { client, server: socket }, backend) = (yard.ends(mode)?, server(&yard, mode));
        [backend, &yard.client].into_iter().try_for_each(forget_path_mtus)?;
        let mut seen = None;
        let patience = Some(Duration::from_millis(20));
        [&client, &socket].into_iter().try_for_each(|it| it.set_read_timeout(patience))?;
        wait_until(&format!("it arrives in {mode:?}"), || {
            seen = client.send(&payload).ok().and_then(|_| expect(&socket, &payload).ok());
            Ok(seen.is_some())
        })?;
        wait_until(&format!("it comes back in {mode:?}"), || {
            socket.send_to(&payload, seen.context("it has arrived")?)?;
            Ok(expect(&client, &payload).is_ok())
        })?;
    }
    Ok(())
}

#[test]
fn on_the_link_of_an_l2_backend() -> Result<()> {
    let lab = Lab::new(2)?;
    lab.backends[0].run(&format!("ip link set {INTERFACE} mtu {NARROW}"))?;
    lab.router.run(&format!("ip link set web-1 mtu {NARROW}"))?;
    let yard = Yard::on(lab, "")?;
    let mut modes = Mode::all().filter(|mode| mode.forward == "l2");
    modes.try_for_each(|mode| yard.transfer(mode, BYTES).both_ways())
}

/// Only the router's errors about the tunnel's own packets tell the balancer. IPv6 clients can go
/// no lower than the hop, so each of their full packets is then split.
fn on_the_way_of_a_tunnel(forward: &str) -> Result<()> {
    let lab = Lab::builder().far_backends(2).build()?;
    let mut servers = Vec::new();
    for backend in &lab.far_backends {
        backend.hold(SERVICE)?;
        servers.push(start_nginx(backend)?);
    }
    // The second is for the replies, which cross the same hop.
    for bridge in ["far", "clients"] {
        lab.router.run(&format!("ip link set {bridge} mtu {NARROW}"))?;
    }
    // What is learned of one address holds for all its services, so each mode has its own.
    let backend = |mode: Mode| &lab.far_backends[usize::from(mode.service == Family::V6)];
    let modes = Mode::all().filter(|mode| mode.forward == forward);
    let services = modes.clone().map(|mode| mode.service_table([backend(mode).address]));
    let config = format!("interface = '{INTERFACE}'\n{}", String::from_iter(services));
    let _turnout = Turnout::started(&lab.balancer, &config)?;
    for mode in modes {
        let (client, server, web) = (&lab.client, backend(mode), mode.listen());
        let fits = if mode.service == Family::V4 { NARROW - mode.overhead() } else { NARROW };
        cross(&Transfer { client, server, web, bytes: BYTES }, fits)?;
    }
    Ok(())
}

#[test]
fn on_the_way_of_ipip() -> Result<()> {
    on_the_way_of_a_tunnel("ipip")
}

#[test]
fn on_the_way_of_gue() -> Result<()> {
    on_the_way_of_a_tunnel("gue")
}

#[test]
fn on_the_way_of_gre() -> Result<()> {
    on_the_way_of_a_tunnel("gre")
}

//! Replies go where the routing table says, whichever way the request came.

use anyhow::Result;
use xtask::lab::{Lab, Subnet, Turnout};

use super::{
    client::{Connection, all_answer},
    site::{BACKEND_PORT, Site, in_every_mode},
};
use crate::support::modes::Mode;

in_every_mode!(replies_follow_a_change_of_route);

/// Requests always come in on `lan0`. Replies move to `lan1`, and the way back from `lan0` is shut.
fn replies_follow_a_change_of_route(mode: Mode) -> Result<()> {
    let site = Site::with_two_interfaces(mode, 1)?;
    let _turnout = site.start("", "")?;
    let held = Connection::hold(&site.client, mode.web(), 5)?;

    let (clients, router) =
        (Subnet::CLIENTS.prefix(mode.service), Subnet::FAR.router().of(mode.service));
    let ip = mode.service.ip();
    site.router.run(&format!("{ip} rule add iif near to {clients} blackhole"))?;
    site.balancer.run(&format!("{ip} route add {clients} via {router}"))?;
    all_answer(&held)?;
    Connection::hold(&site.client, mode.web(), 5).map(drop)
}

/// `router -- balancer, web-1, web-2`, where `web-2` is the client. Its requests go by the
/// router, so the balancer has never heard from it.
#[test]
fn a_client_on_the_link_needs_no_entry_in_the_neighbour_table() -> Result<()> {
    for mode in [Mode::FULL_4, Mode::FULL_6] {
        let lab = Lab::new(2)?;
        let (backends, client) = (&lab.backends[..1], &lab.backends[1]);
        let (address, ip) = (client.address.of(mode.service), mode.service.ip());
        client.set_sysctl("ipv6/conf/lan0/accept_redirects", 0)?;
        lab.router.run(&format!("{ip} rule add iif near from {} blackhole", mode.web().ip()))?;
        let _nginx = backends[0].start_nginx_on(&[BACKEND_PORT])?;
        let web = mode.table("web", &[mode.web().to_string()], backends, &[BACKEND_PORT]);
        let _turnout = Turnout::started(&lab.balancer, &format!("interface = 'lan0'\n{web}"))?;
        assert_eq!(lab.balancer.run(&format!("ip neighbour show {address}"))?, "");

        assert_eq!(client.spread(mode.web(), 20)?, [("web-1".into(), 20)].into());
    }
    Ok(())
}

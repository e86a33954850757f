//! A service on the host's only address leaves the host's own traffic alone.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use xtask::lab::Turnout;

use super::{
    client::{Connection, all_answer, short_connections},
    site::{BACKEND_PORT, FEW_PORTS, Site, in_every_mode, leave_few_ports},
};
use crate::support::modes::Mode;

in_every_mode!(the_host_is_undisturbed);

fn the_host_is_undisturbed(mode: Mode) -> Result<()> {
    // The second is among the ports that NAT would take.
    const OWN_PORTS: [u16; 2] = [22, 1500];
    let site = Site::new(mode, 1)?;
    let (host, backend) = (&site.balancer, &site.nodes[0]);
    leave_few_ports(host)?;
    let _own_server = host.start_nginx_on(&OWN_PORTS)?;
    let own_udp = host.address.port(mode.service, 80);
    let _own_udp_server = host.serve_udp(own_udp)?;
    let backends_own = backend.address.port(mode.backends, BACKEND_PORT);
    let mut earlier = Connection::hold(&site.client, host.address.port(mode.service, 22), 5)?;
    earlier.extend(Connection::hold(host, backends_own, 5)?);

    let web = host.address.port(mode.service, 80);
    let check = "check = { type = 'http', interval = '50ms', timeout = '10s', fall = 1 }";
    let turnout = Turnout::started(host, &site.config("", web, check))?;
    let before = turnout.backend("web", &site.backend(0))?;
    assert_eq!(before["state"], "up");
    let held = Connection::hold(&site.client, web, 20)?;
    let ports = short_connections(&site.client, None, web, 2 * FEW_PORTS)?;
    assert!(mode.is_dnat() || ports.iter().all(|port| (1024..2048).contains(port)));
    assert_eq!(site.client.curl(&format!("http://{web}/"))?, "web-1");

    for (visitor, family) in [(&site.client, mode.service), (backend, mode.backends)] {
        for port in OWN_PORTS {
            let spread = visitor.spread(host.address.port(family, port), 20)?;
            assert_eq!(spread, [("balancer".into(), 20)].into());
        }
    }
    assert_eq!(site.client.ask_udp(own_udp)?, "balancer");
    short_connections(host, None, backends_own, 200)?;
    all_answer(&earlier)?;
    all_answer(&held)?;
    assert_eq!(turnout.backend("web", &site.backend(0))?["since"], before["since"]);
    Ok(())
}

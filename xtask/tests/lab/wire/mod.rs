//! Every kind of packet, between real sockets and in every mode.
//!
//! `client -- router -- balancer, web-1, web-2`

mod dissection;
mod fragments;
mod narrow;
mod quic;
mod unmatched;

use std::{
    net::{SocketAddr, UdpSocket},
    ops::Deref,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use xtask::lab::{Family, INTERFACE, Lab, Node, Process, SERVICE, Turnout, wait_until};

use crate::support::{Transfer, forget_path_mtus, modes::Mode, shapes::noise};

/// A balancer with a service for each mode. `web-2` is behind those with `dnat`, and `web-1`
/// behind all others.
struct Yard {
    turnout: Turnout,
    _servers: [Process; 2],
    lab: Lab,
}

/// The two ends of a UDP flow.
struct Ends {
    client: UdpSocket,
    server: UdpSocket,
}

impl Yard {
    fn new() -> Result<Self> {
        Self::on(Lab::new(2)?, "")
    }

    /// `more` may hold top-level keys, and then further services.
    fn on(lab: Lab, more: &str) -> Result<Self> {
        lab.backends[0].hold(SERVICE)?;
        lab.backends[1].set_default_routes(lab.balancer.address)?;
        let table = |mode: Mode| mode.service_table([server(&lab, mode).address]);
        let services = String::from_iter(Mode::all().map(table));
        let config = format!("interface = '{INTERFACE}'\nmax_flows = 4096\n{more}\n{services}");
        let _servers = [start_nginx(&lab.backends[0])?, start_nginx(&lab.backends[1])?];
        Ok(Self { turnout: Turnout::started(&lab.balancer, &config)?, _servers, lab })
    }

    fn ends(&self, mode: Mode) -> Result<Ends> {
        let node = server(self, mode);
        let own = node.address.port(mode.backends, mode.backend_port());
        Ends::new(
            &self.client,
            mode.listen(),
            node,
            if mode.is_nat() { own } else { mode.listen() },
        )
    }

    fn transfer(&self, mode: Mode, bytes: usize) -> Transfer<'_> {
        Transfer { client: &self.client, server: server(self, mode), web: mode.listen(), bytes }
    }
}

impl Deref for Yard {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

fn server(lab: &Lab, mode: Mode) -> &Node {
    &lab.backends[usize::from(mode.is_dnat())]
}

fn start_nginx(node: &Node) -> Result<Process> {
    node.start_nginx_on(&Vec::from_iter(Mode::all().map(Mode::backend_port)))
}

impl Ends {
    fn new(client: &Node, to: SocketAddr, server: &Node, at: SocketAddr) -> Result<Self> {
        // Another test's child has copies of all sockets between its fork and its exec.
        let mut socket = None;
        wait_until(&format!("{at} is free"), || {
            socket = bind(server, at).ok();
            Ok(socket.is_some())
        })?;
        let server = socket.context("it is bound")?;
        server.set_read_timeout(Some(Duration::from_secs(5)))?;
        Ok(Self { client: client.connect_udp(to)?, server })
    }

    /// A datagram of this length goes there, and another comes back.
    fn exchange(&self, length: usize) -> Result<()> {
        let payload = noise(length);
        self.client.send(&payload)?;
        self.server.send_to(&payload, expect(&self.server, &payload)?)?;
        expect(&self.client, &payload).map(drop)
    }
}

fn bind(node: &Node, address: SocketAddr) -> Result<UdpSocket> {
    node.enter(|| Ok(UdpSocket::bind(address)?))
}

/// The socket's next datagram is `payload`. Returns its sender.
fn expect(socket: &UdpSocket, payload: &[u8]) -> Result<SocketAddr> {
    let (mut buffer, own, wanted) = (vec![0; 1 << 16], socket.local_addr()?, payload.len());
    let (length, from) =
        socket.recv_from(&mut buffer).with_context(|| format!("{own} lacks {wanted} bytes"))?;
    ensure!(buffer[..length] == *payload, "{own} got {length} other bytes for {wanted}");
    Ok(from)
}

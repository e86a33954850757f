//! Real HTTP in the lab: nginx serves, and curl asks.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{Family, Node, Process, SERVICE, wait_until};

/// A node's nginx serves and stores `/files/NAME` below this folder.
pub const WEB_ROOT: &str = "/run/lab/www";
const CONFIG: &str = "/run/lab/nginx/nginx.conf";

/// How many answers came from each backend, by name.
pub type Spread = BTreeMap<String, usize>;

impl Node {
    /// Starts nginx on port 80 of every address.
    ///
    /// | Path | Answer |
    /// |---|---|
    /// | `/` | The node's name |
    /// | `/client` | The client's address |
    /// | `/echo?TEXT` | The text, the client's port and the server's |
    /// | `/files/NAME` | GET and PUT below [`WEB_ROOT`] |
    pub fn start_nginx(&self) -> Result<Process> {
        self.start_nginx_on(&[80])
    }

    /// The same on other ports.
    pub fn start_nginx_on(&self, ports: &[u16]) -> Result<Process> {
        self.start_nginx_with(ports, "")
    }

    /// The same, with further `server` blocks.
    pub fn start_nginx_with(&self, ports: &[u16], servers: &str) -> Result<Process> {
        let listen = |port| format!("listen {port}; listen [::]:{port};");
        let listens: String = ports.iter().map(listen).collect();
        self.launch_nginx(&listens, servers, *ports.last().context("nginx needs a port")?)
    }

    /// The same on these addresses, and on none other that the network can reach.
    pub fn start_nginx_at(&self, addresses: &[SocketAddr]) -> Result<Process> {
        const READY: u16 = 1;
        let listens: String = addresses.iter().map(|at| format!("listen {at};")).collect();
        self.launch_nginx(&format!("{listens} listen 127.0.0.1:{READY};"), "", READY)
    }

    fn launch_nginx(&self, listens: &str, servers: &str, last_port: u16) -> Result<Process> {
        let config = include_str!("nginx.conf").replace("@NAME@", &self.name);
        self.write(CONFIG, config.replace("@LISTENS@", listens).replace("@SERVERS@", servers))?;
        self.start_server(&format!("nginx -e stderr -c {CONFIG}"), last_port)
    }

    /// Starts a command, and returns once it listens on that TCP port.
    pub fn start_server(&self, line: &str, port: u16) -> Result<Process> {
        let mut server = self.spawn(line)?;
        wait_until(&format!("`{line}` listens"), || {
            ensure!(server.is_running()?, "`{line}` ended: {}", server.log());
            self.enter(|| Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()))
        })?;
        Ok(server)
    }

    /// Runs curl, which must succeed, and returns the trimmed body.
    pub fn curl(&self, args: &str) -> Result<String> {
        let options = "--disable --silent --show-error --fail --fail-early --max-time 20";
        Ok(self.run(&format!("curl {options} {args}"))?.trim().to_owned())
    }

    /// Opens this many connections, one after another. All must be answered.
    pub fn spread(&self, service: SocketAddr, connections: usize) -> Result<Spread> {
        let names =
            self.curl(&format!("--header Connection:close http://{service}/?[1-{connections}]"))?;
        let mut spread = Spread::new();
        for name in names.lines() {
            *spread.entry(name.into()).or_default() += 1;
        }
        Ok(spread)
    }
}

/// An HTTP connection to [`SERVICE`] that stays open.
pub struct Held(BufReader<TcpStream>);

impl Held {
    pub fn open(client: &Node) -> Result<Self> {
        let (service, patience) = (SERVICE.port(Family::V4, 80), Duration::from_secs(20));
        let stream = client.enter(|| Ok(TcpStream::connect_timeout(&service, patience)?))?;
        stream.set_read_timeout(Some(patience))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// The name of the backend that answers.
    pub fn ask(&mut self) -> Result<String> {
        self.0.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n")?;
        let mut lines = (&mut self.0).lines();
        while !lines.next().context("the connection has ended")??.is_empty() {}
        Ok(lines.next().context("the answer has no body")??)
    }
}

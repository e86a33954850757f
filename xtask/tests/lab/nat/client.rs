//! An HTTP client whose every request carries a token, so that crossed connections show.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{IpAddr, SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Socket, Type};
use xtask::lab::Node;

const PATIENCE: Duration = Duration::from_secs(20);

pub struct Connection(pub TcpStream);

impl Connection {
    /// Call it inside a node.
    pub fn open(from: Option<IpAddr>, to: SocketAddr) -> Result<Self> {
        let socket = Socket::new(Domain::for_address(to), Type::STREAM, None)?;
        if let Some(from) = from {
            socket.bind(&SocketAddr::new(from, 0).into())?;
        }
        socket.connect_timeout(&to.into(), PATIENCE).with_context(|| format!("no way to {to}"))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(socket.into()))
    }

    /// Connections that have each had one answer.
    pub fn hold(client: &Node, to: SocketAddr, count: usize) -> Result<Vec<Self>> {
        let held: Vec<_> = client.enter(|| (0..count).map(|_| Self::open(None, to)).collect())?;
        all_answer(&held)?;
        Ok(held)
    }

    pub fn send(&self, path: &str, then: &str) -> Result<()> {
        let request = format!("GET {path} HTTP/1.1\r\nHost: lab\r\nConnection: {then}\r\n\r\n");
        Ok((&self.0).write_all(request.as_bytes())?)
    }

    /// Returns the port that the backend sees this connection come from.
    pub fn ask(&self) -> Result<u16> {
        self.echo("keep-alive")
    }

    /// The same, after which the backend closes first.
    pub fn ask_last(self) -> Result<u16> {
        let port = self.echo("close")?;
        ensure!((&self.0).read(&mut [0])? == 0, "there is more than the answer");
        Ok(port)
    }

    fn echo(&self, then: &str) -> Result<u16> {
        let token = fastrand::u64(..).to_string();
        self.send(&format!("/echo?{token}"), then)?;
        let mut lines = BufReader::new(&self.0).lines();
        let mut next_line = || lines.next().context("the connection ended")?.context("no answer");
        while !next_line()?.is_empty() {}
        let body = next_line()?;
        let mut words = body.split(' ');
        ensure!(words.next() == Some(&token), "{token} was answered with {body}");
        Ok(words.next().context("the answer has no port")?.parse()?)
    }
}

pub fn all_answer(connections: &[Connection]) -> Result<()> {
    connections.iter().try_for_each(|connection| connection.ask().map(drop))
}

/// One after another, each closed by the backend. Returns the ports that it saw.
pub fn short_connections(
    client: &Node,
    from: Option<IpAddr>,
    to: SocketAddr,
    count: usize,
) -> Result<Vec<u16>> {
    let one = |nth| {
        let asked = Connection::open(from, to).and_then(Connection::ask_last);
        asked.with_context(|| format!("connection {nth} of {count} from {}", client.name))
    };
    client.enter(|| (0..count).map(one).collect())
}

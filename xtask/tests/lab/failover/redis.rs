//! Redis servers, and a client that knows which of them it has reached.

use std::{
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use xtask::lab::{Family, Node, Process, SERVICE, wait_until};

/// Not the services', nor Redis's default.
pub const PORT: u16 = 6400;
pub const WRITES: SocketAddr = SocketAddr::new(IpAddr::V4(SERVICE.v4), 6379);
pub const READS: SocketAddr = SocketAddr::new(IpAddr::V4(SERVICE.v4), 6380);
/// So long that a client which relies on it fails its test.
const PATIENCE: Duration = Duration::from_secs(10);

pub type Password = Option<&'static str>;

/// The name of a node's server as a backend.
pub fn backend(node: &Node) -> String {
    node.address.port(Family::V4, PORT).to_string()
}

/// Returns once a replica has its primary's data.
pub fn start(node: &Node, primary: Option<&Node>, password: Password) -> Result<Process> {
    let mut line = format!(
        "redis-server --port {PORT} --protected-mode no --save '' --dir /run/lab \
         --repl-diskless-sync-delay 0 --dbfilename {}",
        node.name
    );
    if let Some(password) = password {
        line += &format!(" --requirepass {password} --masterauth {password}");
    }
    let server = node.start_server(&line, PORT)?;
    if let Some(primary) = primary {
        let mut replica = Client::local(node, PORT, password)?;
        replica.follow(primary)?;
        wait_until("the replica is in step", || {
            Ok(replica.ask("INFO replication")?.contains("master_link_status:up"))
        })?;
    }
    Ok(server)
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    /// Call it inside a node.
    pub fn connect(server: SocketAddr, password: Password) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&server, PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let mut client = Self(BufReader::new(stream));
        if let Some(password) = password {
            client.ask(&format!("AUTH {password}"))?;
        }
        Ok(client)
    }

    /// Past the balancer.
    pub fn local(node: &Node, port: u16, password: Password) -> Result<Self> {
        node.enter(|| Self::connect((Ipv4Addr::LOCALHOST, port).into(), password))
    }

    /// The items of a list come with spaces between them.
    pub fn ask(&mut self, command: &str) -> Result<String> {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        self.reply()
    }

    /// The name of the server's node.
    pub fn server(&mut self) -> Result<String> {
        Ok(self.ask("CONFIG GET dbfilename")?.replace("dbfilename ", ""))
    }

    pub fn follow(&mut self, primary: &Node) -> Result<()> {
        self.ask(&format!("REPLICAOF {} {PORT}", primary.address.v4)).map(drop)
    }

    /// Says nothing, and returns once the other end has reset the connection.
    pub fn wait_for_reset(&mut self) -> Result<()> {
        let heard = self.0.read(&mut [0]).map_err(|error| error.kind());
        ensure!(heard == Err(ErrorKind::ConnectionReset), "no reset, but {heard:?}");
        Ok(())
    }

    fn reply(&mut self) -> Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        match line.trim_end().split_at_checked(1).context("the server has closed")? {
            ("+" | ":", text) => Ok(text.into()),
            (_, "-1") => Ok(String::new()),
            ("$", length) => {
                let mut text = vec![0; length.parse::<usize>()? + 2];
                self.0.read_exact(&mut text)?;
                Ok(String::from_utf8(text)?.trim_end().into())
            }
            ("*", count) => {
                let items = (0..count.parse()?).map(|_: usize| self.reply());
                Ok(items.collect::<Result<Vec<_>>>()?.join(" "))
            }
            (_, error) => bail!("{error}"),
        }
    }
}

/// Writes on a new connection, and returns it with the name of its server.
pub fn write(client: &Node, password: Password) -> Result<(Client, String)> {
    let mut connection = client.enter(|| Client::connect(WRITES, password))?;
    connection.ask("INCR visits")?;
    let server = connection.server()?;
    Ok((connection, server))
}

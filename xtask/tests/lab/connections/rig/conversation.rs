//! One TCP connection or UDP flow, whose requests are numbered and never repeated.

use std::{
    cell::Cell,
    io::{ErrorKind, Read, Write},
    net::SocketAddr,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use socket2::{Domain, Socket, Type};
use xtask::lab::{Family, SERVICE, Subnet};

use super::{PORT, echo::Answer, name};

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Tcp,
    Udp,
}

pub struct Conversation {
    socket: Socket,
    pub client: SocketAddr,
    backend: u8,
    requests: Cell<u64>,
}

impl Conversation {
    /// Connects and speaks once. Call it inside the client. Port 0 is any.
    pub fn open(transport: Transport, family: Family, port: u16) -> Result<Self> {
        Self::open_from(transport, Subnet::CLIENTS.host(2).port(family, port))
    }

    pub fn open_from(transport: Transport, from: SocketAddr) -> Result<Self> {
        let service = SERVICE.port(if from.is_ipv4() { Family::V4 } else { Family::V6 }, PORT);
        let kind = if transport == Transport::Tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(service), kind, None)?;
        socket.set_reuse_address(from.port() != 0)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.bind(&from.into())?;
        let client = socket.local_addr()?.as_socket().context("no IP address")?;
        socket
            .connect_timeout(&service.into(), PATIENCE)
            .with_context(|| format!("{client} cannot connect"))?;
        let mut conversation = Self { socket, client, backend: 0, requests: Cell::new(0) };
        conversation.backend = conversation.ask()?;
        Ok(conversation)
    }

    /// The one that answered first.
    pub fn backend(&self) -> u8 {
        self.backend
    }

    /// Speaks, and returns the backend that answers.
    pub fn ask(&self) -> Result<u8> {
        self.send()?;
        self.receive()
    }

    /// Speaks, and fails unless its own backend answers.
    pub fn talk(&self) -> Result<()> {
        self.send()?;
        self.hear_own_backend()
    }

    pub(super) fn send(&self) -> Result<()> {
        self.requests.update(|requests| requests + 1);
        (&self.socket).write_all(&self.requests.get().to_be_bytes()).with_context(|| self.label())
    }

    pub(super) fn hear_own_backend(&self) -> Result<()> {
        let backend = self.receive()?;
        ensure!(backend == self.backend, "{}: {} answered", self.label(), name(backend));
        Ok(())
    }

    fn receive(&self) -> Result<u8> {
        let mut answer = Answer::default();
        (&self.socket).read_exact(&mut answer).with_context(|| self.label())?;
        let [request @ .., backend] = answer;
        let request = u64::from_be_bytes(request);
        ensure!(request == self.requests.get(), "{}: {request} was answered", self.label());
        Ok(backend)
    }

    /// Says nothing, and returns once the other end has reset the connection.
    pub fn wait_for_reset(&self) -> Result<()> {
        let heard = (&self.socket).read(&mut [0]).map_err(|error| error.kind());
        ensure!(heard == Err(ErrorKind::ConnectionReset), "{}: {heard:?}", self.label());
        Ok(())
    }

    /// Closes with RST, which leaves the port free at once.
    pub fn reset(self) -> Result<()> {
        Ok(self.socket.set_linger(Some(Duration::ZERO))?)
    }

    /// As [`Rig::flows`](super::Rig::flows) lists it.
    pub fn as_flow(&self) -> (String, String) {
        (self.client.to_string(), name(self.backend))
    }

    fn label(&self) -> String {
        format!("request {} of {} on {}", self.requests.get(), self.client, name(self.backend))
    }
}

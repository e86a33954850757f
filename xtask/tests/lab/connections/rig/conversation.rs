//! One TCP connection or UDP flow, whose requests are numbered.

use std::{
    cell::Cell,
    fmt,
    io::{self, ErrorKind, Read, Write},
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use socket2::{Domain, Socket, Type};
use xtask::lab::{Family, SERVICE, Subnet};

use super::{PORT, echo::Answer, name};

pub const PATIENCE: Duration = Duration::from_secs(20);
const REPEAT_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Tcp,
    Udp,
    /// Each request is repeated until it is answered.
    PatientUdp,
}

/// The error when another backend than the first answers.
#[derive(Debug)]
pub struct Moved(pub u8);

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} answered", name(self.0))
    }
}

pub struct Conversation {
    socket: Socket,
    pub transport: Transport,
    pub client: SocketAddr,
    backend: u8,
    requests: Cell<u64>,
    asked: Cell<Instant>,
}

impl Conversation {
    /// Connects and speaks once. Call it inside the client. Port 0 is any.
    pub fn open(transport: Transport, family: Family, port: u16) -> Result<Self> {
        Self::open_from(transport, Subnet::CLIENTS.host(2).port(family, port))
    }

    pub fn open_from(transport: Transport, from: SocketAddr) -> Result<Self> {
        let service = SERVICE.port(Family::of(from.ip()), PORT);
        let kind = if transport == Transport::Tcp { Type::STREAM } else { Type::DGRAM };
        let socket = Socket::new(Domain::for_address(service), kind, None)?;
        socket.set_reuse_address(from.port() != 0)?;
        let repeats = transport == Transport::PatientUdp;
        socket.set_read_timeout(Some(if repeats { REPEAT_AFTER / 10 } else { PATIENCE }))?;
        socket.bind(&from.into())?;
        let client = socket.local_addr()?.as_socket().context("no IP address")?;
        socket
            .connect_timeout(&service.into(), PATIENCE)
            .with_context(|| format!("{client} cannot connect"))?;
        let (requests, asked) = (Cell::new(0), Cell::new(Instant::now()));
        let mut conversation = Self { socket, transport, client, backend: 0, requests, asked };
        conversation.backend = conversation.ask()?;
        Ok(conversation)
    }

    /// The one that answered first.
    pub fn backend(&self) -> u8 {
        self.backend
    }

    /// When the latest request was about to be sent.
    pub fn asked(&self) -> Instant {
        self.asked.get()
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
        self.asked.set(Instant::now());
        self.write_request()
    }

    fn write_request(&self) -> Result<()> {
        (&self.socket).write_all(&self.requests.get().to_be_bytes()).with_context(|| self.label())
    }

    pub(super) fn hear_own_backend(&self) -> Result<()> {
        let backend = self.receive()?;
        ensure!(backend == self.backend, anyhow!(Moved(backend)).context(self.label()));
        Ok(())
    }

    fn receive(&self) -> Result<u8> {
        if self.transport == Transport::PatientUdp {
            return self.insist();
        }
        let (request, backend) = self.read_answer().with_context(|| self.label())?;
        ensure!(request == self.requests.get(), "{}: {request} was answered", self.label());
        Ok(backend)
    }

    fn insist(&self) -> Result<u8> {
        let (began, mut sent) = (Instant::now(), self.asked());
        loop {
            match self.read_answer() {
                Ok((request, backend)) if request == self.requests.get() => return Ok(backend),
                Ok(_late) => {}
                Err(error)
                    if error.kind() != ErrorKind::WouldBlock || began.elapsed() > PATIENCE =>
                {
                    return Err(error).with_context(|| self.label());
                }
                Err(_) if sent.elapsed() < REPEAT_AFTER => {}
                Err(_) => {
                    sent = Instant::now();
                    self.write_request()?;
                }
            }
        }
    }

    fn read_answer(&self) -> io::Result<(u64, u8)> {
        let mut answer = Answer::default();
        (&self.socket).read_exact(&mut answer)?;
        let [request @ .., backend] = answer;
        Ok((u64::from_be_bytes(request), backend))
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

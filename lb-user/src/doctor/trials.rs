//! Sends the trials and hears their answers, on packet sockets. That changes nothing on the host,
//! and `rp_filter` cannot hide an answer that comes from a service's address.

use std::{
    io::{ErrorKind, Read},
    net::{Ipv4Addr, SocketAddr},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use lb_core::doctor::{Answers, Trial};
use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::socket::{setsockopt, sockopt::RcvBufForce},
};
use rustc_hash::{FxHashMap, FxHashSet};
use socket2::{Domain, Protocol, Socket, Type};

use super::frames::{self, Mark};
use crate::host::FrameSender;

const TRIES: usize = 4;
const PATIENCE: Duration = Duration::from_millis(500);
/// After the last answer that is expected, for those that are not.
const LINGER: Duration = Duration::from_millis(200);
/// At most 20,000 frames a second.
const BURST: (usize, Duration) = (50, Duration::from_millis(5));
/// Trials take turns at them, so that a backend's SYNs are not taken for one connection's.
const PORTS: usize = 64;
const RECEIVE_BUFFER: usize = 16 << 20;

struct Listener {
    socket: Socket,
    /// Two services may ask one backend the same of its neighbours.
    asked: FxHashMap<Mark, Vec<Trial>>,
    answers: Answers,
}

pub fn run(trials: impl Iterator<Item = Trial>) -> Result<Answers> {
    let mut seen = FxHashSet::default();
    let trials: Vec<_> = trials.filter(|trial| seen.insert(*trial)).collect();
    let (sender, mut listener) = (FrameSender::open()?, Listener::open()?);
    let ports: Vec<_> = (0..PORTS).map(|_| reserve_port()).collect::<Result<_>>()?;
    let mut pending: Vec<_> = trials.into_iter().enumerate().collect();
    for _ in 0..TRIES {
        for burst in pending.chunks(BURST.0) {
            for &(index, trial) in burst {
                let (mark, frames) =
                    frames::questions(trial, ports[index % PORTS].1, (index / PORTS) as u16)?;
                listener.asked.entry(mark).or_default().push(trial);
                frames.iter().for_each(|frame| sender.send(trial.approach().interface, frame));
            }
            listener.hear(BURST.1, |_| false)?;
        }
        let mut expected: Vec<_> = pending.iter().map(|(_, trial)| *trial).collect();
        expected.retain(|trial| !matches!(trial, Trial::Neighbour(_)));
        let is_complete = listener.hear(PATIENCE, |answers| {
            while expected.pop_if(|trial| answers.contains_key(trial)).is_some() {}
            expected.is_empty()
        })?;
        if is_complete {
            listener.hear(LINGER, |_| false)?;
            break;
        }
        pending.retain(|(_, trial)| !listener.answers.contains_key(trial));
    }
    Ok(listener.answers)
}

/// So that no connection of the host's gets it meanwhile.
fn reserve_port() -> Result<(Socket, u16)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)).into())?;
    let port = socket.local_addr()?.as_socket().context("a socket has no port")?.port();
    Ok((socket, port))
}

impl Listener {
    fn open() -> Result<Self> {
        let everything = Protocol::from(i32::from((libc::ETH_P_ALL as u16).to_be()));
        let socket = Socket::new(Domain::PACKET, Type::RAW.nonblocking(), Some(everything))
            .context("cannot open a packet socket")?;
        setsockopt(&socket, RcvBufForce, &RECEIVE_BUFFER)?;
        Ok(Self { socket, asked: FxHashMap::default(), answers: Answers::default() })
    }

    /// Whether `is_enough` came to hold within that time.
    fn hear(
        &mut self,
        time: Duration,
        mut is_enough: impl FnMut(&Answers) -> bool,
    ) -> Result<bool> {
        let (deadline, mut frame) = (Instant::now() + time, [0; 256]);
        while !is_enough(&self.answers) {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Ok(false);
            };
            match self.socket.read(&mut frame) {
                Ok(length) => self.note(&frame[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    let timeout = PollTimeout::try_from(left.as_millis() + 1)?;
                    poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], timeout)?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(true)
    }

    fn note(&mut self, frame: &[u8]) {
        let Some((mark, answer)) = frames::answer(frame) else { return };
        for trial in self.asked.get(&mark).into_iter().flatten() {
            let best = self.answers.entry(*trial).or_insert(answer);
            *best = answer.max(*best);
        }
    }
}

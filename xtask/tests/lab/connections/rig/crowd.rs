//! Many conversations that keep talking, while newcomers arrive, stay a little and leave.

use std::{
    collections::VecDeque,
    mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use xtask::lab::{Family, Node, wait_until};

use super::{Background, Conversation, Rig, Transport};
use crate::support::cpus;

/// Few enough for every queue on the way, so that only the balancer can lose a datagram.
const AT_ONCE: usize = 50;

pub struct Crowd(Background<Talkers>);

#[derive(Debug, Default)]
pub struct Tally {
    pub newcomers: usize,
    pub exchanges: u64,
    /// Of those that were to stay to the end.
    pub broken_held: Vec<Break>,
    pub broken_newcomers: Vec<Break>,
    /// Beyond the idle timeout, a break is the machine's fault.
    pub longest_silence: Duration,
}

/// How and when a conversation broke.
#[derive(Debug)]
pub struct Break {
    pub error: Error,
    pub transport: Transport,
    /// Its client and its backend, if it was ever answered.
    pub ends: Option<(SocketAddr, u8)>,
    pub opened: Instant,
    /// When it sent the last request that was answered, or else `opened`.
    pub spoke: Instant,
    /// When it sent the one that was not.
    pub asked: Instant,
    pub noticed: Instant,
}

struct Talkers {
    /// They take turns.
    newcomers: Vec<(Transport, Family)>,
    queue: VecDeque<Talker>,
    cpus: Vec<usize>,
    tally: Tally,
}

struct Talker {
    conversation: Conversation,
    /// `None` for one that is held to the end.
    turns_left: Option<u8>,
    opened: Instant,
    spoke: Instant,
}

impl Crowd {
    /// After each `pause`, one newcomer arrives and the next few take their turn.
    pub fn start(rig: &Rig, transport: Transport, held: usize, pause: Duration) -> Result<Self> {
        let crowd = Self::empty(&rig.lab.client, pause)?;
        crowd.hold(rig.open(transport, held)?);
        crowd.admit(Family::BOTH.map(|family| (transport, family)).into());
        Ok(crowd)
    }

    /// One that gets no newcomers.
    pub fn empty(client: &Node, pause: Duration) -> Result<Self> {
        let talkers = Talkers {
            newcomers: Vec::new(),
            queue: VecDeque::new(),
            cpus: cpus::allowed()?,
            tally: Tally::default(),
        };
        Ok(Self(Background::start(client, pause, talkers, Talkers::step)))
    }

    /// From now on, newcomers are of these kinds.
    pub fn admit(&self, kinds: Vec<(Transport, Family)>) {
        self.0.state().newcomers = kinds;
    }

    /// Keeps these talking to the end.
    pub fn hold(&self, conversations: Vec<Conversation>) {
        let hold = |it: Conversation| Talker::new(it.asked(), it, None);
        self.0.state().queue.extend(conversations.into_iter().map(hold));
    }

    /// What has happened since the last call.
    pub fn take_tally(&self) -> Tally {
        mem::take(&mut self.0.state().tally)
    }

    /// Why each of those that are held has broken so far.
    pub fn broken(&self) -> Vec<String> {
        self.0.state().tally.broken_held.iter().map(|it| format!("{:#}", it.error)).collect()
    }

    /// A hundred, which speak many times a second.
    pub fn small(rig: &Rig, transport: Transport) -> Result<Self> {
        Self::start(rig, transport, 100, Duration::from_millis(5))
    }

    /// Returns when each has spoken again.
    pub fn wait_for_round(&self) -> Result<()> {
        let now = Instant::now();
        wait_until("the whole crowd has spoken", || {
            Ok(self.0.state().queue.iter().all(|talker| talker.spoke > now))
        })
    }

    /// Lets each speak once more, and closes them.
    pub fn finish(self) -> Result<Tally> {
        let round = self.wait_for_round();
        let tally = self.stop()?;
        round.map(|()| tally)
    }

    /// Without a last round, in which each broken one may take its whole timeout.
    pub fn stop(self) -> Result<Tally> {
        Ok(self.0.stop()?.tally)
    }
}

impl Tally {
    #[track_caller]
    pub fn assert_unbroken(&self) {
        eprintln!("{self:?}");
        assert_eq!((self.broken_held.len(), self.broken_newcomers.len()), (0, 0));
        assert!(self.newcomers > 0);
    }
}

impl Talker {
    fn new(opened: Instant, conversation: Conversation, turns_left: Option<u8>) -> Self {
        Self { spoke: conversation.asked(), conversation, turns_left, opened }
    }

    fn broken_by(self, error: Error) -> Break {
        let Self { conversation, opened, spoke, .. } = self;
        let (transport, ends) =
            (conversation.transport, (conversation.client, conversation.backend()));
        let (asked, noticed) = (conversation.asked(), Instant::now());
        Break { error, transport, ends: Some(ends), opened, spoke, asked, noticed }
    }
}

impl Talkers {
    fn step(&mut self) -> Result<()> {
        cpus::move_to(self.cpus[fastrand::usize(..self.cpus.len())])?;
        self.admit_newcomer();
        self.take_turns();
        Ok(())
    }

    fn admit_newcomer(&mut self) {
        let Some(&(transport, family)) = self.newcomers.first() else { return };
        self.newcomers.rotate_left(1);
        self.tally.newcomers += 1;
        let opened = Instant::now();
        match Conversation::open(transport, family, 0) {
            Ok(it) => self.queue.push_back(Talker::new(opened, it, Some(fastrand::u8(1..=10)))),
            Err(error) => {
                let (spoke, asked, noticed) = (opened, opened, Instant::now());
                let broken = Break { error, transport, ends: None, opened, spoke, asked, noticed };
                self.tally.broken_newcomers.push(broken);
            }
        }
    }

    fn take_turns(&mut self) {
        let talkers: Vec<_> = self.queue.drain(..AT_ONCE.min(self.queue.len())).collect();
        let sent: Vec<_> = talkers.iter().map(|talker| talker.conversation.send()).collect();
        for (talker, sent) in talkers.into_iter().zip(sent) {
            let Tally { exchanges, longest_silence, broken_held, broken_newcomers, .. } =
                &mut self.tally;
            *exchanges += 1;
            *longest_silence = talker.spoke.elapsed().max(*longest_silence);
            match (sent.and_then(|()| talker.conversation.hear_own_backend()), talker.turns_left) {
                (Err(error), None) => broken_held.push(talker.broken_by(error)),
                (Err(error), Some(_)) => broken_newcomers.push(talker.broken_by(error)),
                (Ok(()), Some(1)) => {}
                (Ok(()), turns) => {
                    let turns_left = turns.map(|turns| turns - 1);
                    self.queue.push_back(Talker::new(
                        talker.opened,
                        talker.conversation,
                        turns_left,
                    ));
                }
            }
        }
    }
}

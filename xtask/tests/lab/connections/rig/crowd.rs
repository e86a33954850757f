//! Many conversations that keep talking, while newcomers arrive, stay a little and leave.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    unistd::Pid,
};
use xtask::lab::{Family, Node, wait_until};

use super::{Background, Conversation, Rig, Transport};

/// Few enough for every queue on the way, so that only the balancer can lose a datagram.
const AT_ONCE: usize = 50;
const THIS_THREAD: Pid = Pid::from_raw(0);

pub struct Crowd(Background<Talkers>);

#[derive(Debug, Default)]
pub struct Tally {
    pub newcomers: usize,
    pub exchanges: u64,
    /// Why each of those that were there from the start broke.
    pub broken_held: Vec<String>,
    pub broken_newcomers: Vec<String>,
    /// Beyond the idle timeout, a break is the machine's fault.
    pub longest_silence: Duration,
}

struct Talkers {
    newcomers: Option<Transport>,
    queue: VecDeque<Talker>,
    cpus: Vec<usize>,
    tally: Tally,
}

struct Talker {
    conversation: Conversation,
    /// `None` for one that is held to the end.
    turns_left: Option<u8>,
    spoke: Instant,
}

impl Crowd {
    /// After each `pause`, one newcomer arrives and the next few take their turn.
    pub fn start(rig: &Rig, transport: Transport, held: usize, pause: Duration) -> Result<Self> {
        let crowd = Self::empty(&rig.lab.client, pause)?;
        crowd.hold(rig.open(transport, held)?);
        crowd.0.state().newcomers = Some(transport);
        Ok(crowd)
    }

    /// One that gets no newcomers.
    pub fn empty(client: &Node, pause: Duration) -> Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).collect();
        let talkers =
            Talkers { newcomers: None, queue: VecDeque::new(), cpus, tally: Tally::default() };
        Ok(Self(Background::start(client, pause, talkers, Talkers::step)))
    }

    /// Keeps these talking to the end.
    pub fn hold(&self, conversations: Vec<Conversation>) {
        self.0.state().queue.extend(conversations.into_iter().map(|c| Talker::new(c, None)));
    }

    /// Why each of those that are held has broken so far.
    pub fn broken(&self) -> Vec<String> {
        self.0.state().tally.broken_held.clone()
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
    fn new(conversation: Conversation, turns_left: Option<u8>) -> Self {
        Self { conversation, turns_left, spoke: Instant::now() }
    }
}

impl Talkers {
    fn step(&mut self) -> Result<()> {
        self.change_cpu()?;
        self.admit_newcomer();
        self.take_turns();
        Ok(())
    }

    /// Over veth, the balancer's program runs on the sender's CPU.
    fn change_cpu(&self) -> Result<()> {
        let mut one = CpuSet::new();
        one.set(self.cpus[fastrand::usize(..self.cpus.len())])?;
        Ok(sched_setaffinity(THIS_THREAD, &one)?)
    }

    fn admit_newcomer(&mut self) {
        let Some(transport) = self.newcomers else { return };
        self.tally.newcomers += 1;
        match Conversation::open(transport, Family::BOTH[self.tally.newcomers % 2], 0) {
            Ok(opened) => self.queue.push_back(Talker::new(opened, Some(fastrand::u8(1..=10)))),
            Err(error) => self.tally.broken_newcomers.push(format!("{error:#}")),
        }
    }

    fn take_turns(&mut self) {
        let now = Instant::now();
        let talkers: Vec<_> = self.queue.drain(..AT_ONCE.min(self.queue.len())).collect();
        let sent: Vec<_> = talkers.iter().map(|talker| talker.conversation.send()).collect();
        for (Talker { conversation, turns_left, spoke }, sent) in talkers.into_iter().zip(sent) {
            self.tally.exchanges += 1;
            self.tally.longest_silence = self.tally.longest_silence.max(spoke.elapsed());
            match (sent.and_then(|()| conversation.hear_own_backend()), turns_left) {
                (Err(error), None) => self.tally.broken_held.push(format!("{error:#}")),
                (Err(error), Some(_)) => self.tally.broken_newcomers.push(format!("{error:#}")),
                (Ok(()), Some(1)) => {}
                (Ok(()), _) => {
                    let turns_left = turns_left.map(|turns| turns - 1);
                    self.queue.push_back(Talker { conversation, turns_left, spoke: now });
                }
            }
        }
    }
}

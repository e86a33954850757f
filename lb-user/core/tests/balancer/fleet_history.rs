//! The model test for several balancers. Each has a file, verdicts and a clock of its own, and
//! their messages are late or lost. No connection may break while it stays with its balancer, and
//! whenever they have heard each other out, any of them can take it.
//!
//! It reads the same variables as the model of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fastrand::Rng;
use lb_common::flow::Segment;
use lb_core::config::Protocol;

use crate::{
    fleet::{Fleet, SYNC},
    history::{Connection, File, SECOND, TCP_IDLE, backend, new_tuple, seeds},
    rig::{Rig, Tuple},
};

/// The most that a message is late, unless the balancers are split.
const LONGEST_DELAY: u64 = SECOND / 2;

#[test]
fn no_history_of_several_balancers_breaks_a_connection_and_all_settle() {
    let mut seen = Coverage::default();
    for seed in seeds(300) {
        if let Err(loss) = History::new(seed, true, &mut seen).run() {
            panic!("seed {seed}: {loss}");
        }
    }
    println!("{seen:?}");
    let Coverage { handed_over, on_unlisted_backend, newcomers, lost_links, splits, reused } = seen;
    assert!(
        ![handed_over, on_unlisted_backend, newcomers, lost_links, splits, reused].contains(&0)
    );
}

#[test]
fn without_sync_most_of_them_do() {
    let breaks = |seed: &u64| History::new(*seed, false, &mut Coverage::default()).run().is_err();
    let broken = (0..50).filter(breaks).count();
    assert!(broken > 25, "only {broken} of 50");
}

/// That the histories reach the cases that matter.
#[derive(Debug, Default)]
struct Coverage {
    handed_over: u64,
    on_unlisted_backend: u64,
    newcomers: u64,
    lost_links: u64,
    splits: u64,
    reused: u64,
}

struct Held {
    connection: Connection,
    /// The balancer that its packets come to.
    home: u8,
    /// Whether the others owe it its backend. They do not if it has been silent since they were
    /// split, or since one of them cut that backend.
    is_portable: bool,
}

struct History<'a> {
    random: Rng,
    is_synced: bool,
    fleet: Fleet,
    files: BTreeMap<u8, File>,
    now: u64,
    flushed: u64,
    held: Vec<Held>,
    ended: Vec<(Tuple, IpAddr)>,
    clients: u32,
    /// Since they last agreed: whether they have been split, and the backends that one has cut.
    was_split: bool,
    were_cut: BTreeSet<(IpAddr, Protocol)>,
    seen: &'a mut Coverage,
}

type Outcome = Result<(), String>;

impl<'a> History<'a> {
    fn new(seed: u64, is_synced: bool, seen: &'a mut Coverage) -> Self {
        let mut random = Rng::with_seed(seed);
        let file = File { max_flows: 2048, ..File::random(&mut random) };
        let count = random.u8(2..=3);
        let mut history = Self {
            random,
            is_synced,
            fleet: Fleet::default(),
            files: BTreeMap::new(),
            now: 0,
            flushed: 0,
            held: Vec::new(),
            ended: Vec::new(),
            clients: 0,
            was_split: false,
            were_cut: BTreeSet::new(),
            seen,
        };
        history.fleet.is_split = !is_synced;
        (0..count).for_each(|_| history.add(file.clone()));
        history
    }

    fn text(&self, id: u8) -> String {
        format!("{}\n{}", if self.is_synced { SYNC } else { "" }, self.files[&id].text())
    }

    fn add(&mut self, file: File) {
        let id = self.files.last_key_value().map_or(0, |(last, _)| last + 1);
        self.files.insert(id, file);
        self.fleet.add(id, Rig::seeded(&self.text(id), self.random.u64(..)));
    }

    fn any_host(&mut self) -> u8 {
        *self.random.choice(self.files.keys()).unwrap()
    }

    fn run(mut self) -> Outcome {
        self.agree()?;
        for _ in 0..250 {
            match self.random.u8(..100) {
                0..18 => self.open(None),
                18..28 => self.with_one(|history, index| history.speak(index, Segment::Data))?,
                28..30 => self.with_one(|history, index| history.speak(index, Segment::Close))?,
                30..36 => self.with_one(Self::end)?,
                36..38 => self.reuse()?,
                38..48 => self.pass_time()?,
                48..68 => self.carry_some(),
                68..76 => self.hand_over()?,
                76..78 => self.change_fleet()?,
                78..80 => self.disturb(),
                _ => self.control(),
            }
            self.check()?;
        }
        self.settle();
        Ok(())
    }

    fn with_one(&mut self, act: impl Fn(&mut Self, usize) -> Outcome) -> Outcome {
        self.random.choice(0..self.held.len()).map_or(Ok(()), |index| act(self, index))
    }

    fn send(&mut self, home: u8, tuple: Tuple, segment: Segment) -> Option<IpAddr> {
        let segment = if tuple.protocol == Protocol::Udp { Segment::Datagram } else { segment };
        self.fleet.rig(home).send(tuple, segment)
    }

    /// Whether what a packet does now will reach the others.
    fn is_heard(&self, Connection { tuple, backend, .. }: &Connection) -> bool {
        !self.was_split && !self.were_cut.contains(&(*backend, tuple.protocol))
    }

    fn open(&mut self, reused: Option<Tuple>) {
        let protocol = if self.random.u8(..4) == 0 { Protocol::Udp } else { Protocol::Tcp };
        self.clients += 1;
        let tuple = reused.unwrap_or_else(|| new_tuple(self.clients, protocol, &mut self.random));
        let home = self.any_host();
        let Some(backend) = self.send(home, tuple, Segment::Syn) else { return };
        let connection = Connection { tuple, backend, spoke: self.now, weak: true, closed: false };
        self.held.push(Held { is_portable: self.is_heard(&connection), connection, home });
    }

    fn speak(&mut self, index: usize, segment: Segment) -> Outcome {
        let Held { connection: Connection { tuple, backend, .. }, home, .. } = self.held[index];
        if self.send(home, tuple, segment) != Some(backend) {
            return Err(format!("{tuple:?} on {backend} broke at {home}"));
        }
        let is_heard = self.is_heard(&self.held[index].connection);
        let Held { connection, is_portable, .. } = &mut self.held[index];
        *is_portable |= is_heard && !connection.closed;
        connection.spoke = self.now;
        connection.closed |= segment == Segment::Close;
        connection.weak = connection.closed;
        Ok(())
    }

    fn end(&mut self, index: usize) -> Outcome {
        let Held { connection: Connection { tuple, backend, .. }, home, is_portable } =
            self.held.remove(index);
        self.send(home, tuple, Segment::Close);
        self.ended
            .extend((tuple.protocol == Protocol::Tcp && is_portable).then_some((tuple, backend)));
        Ok(())
    }

    /// A known loss: a port that is used again while only some have its last connection's entry.
    fn reuse(&mut self) -> Outcome {
        self.agree()?;
        if let Some(index) = self.random.choice(0..self.ended.len()).filter(|_| !self.was_split) {
            let (tuple, _) = self.ended.swap_remove(index);
            self.open(Some(tuple));
            self.fleet.flush();
            self.seen.reused += 1;
        }
        Ok(())
    }

    fn pass_time(&mut self) -> Outcome {
        let longest = if self.random.bool() { LONGEST_DELAY } else { TCP_IDLE * SECOND / 2 };
        let end = self.now + self.random.u64(1..=longest);
        self.pass_until(end)
    }

    /// Connections speak as late as they may.
    fn pass_until(&mut self, end: u64) -> Outcome {
        while self.now < end {
            if self.now >= self.flushed + LONGEST_DELAY {
                self.fleet.flush();
                self.flushed = self.now;
                self.check()?;
            }
            let deadlines = self.held.iter().map(|held| held.connection.deadline());
            let next = deadlines.fold(end.min(self.flushed + LONGEST_DELAY), u64::min);
            self.fleet.pass(next - self.now);
            self.now = next;
            self.check()?;
            for index in 0..self.held.len() {
                if self.held[index].connection.deadline() == self.now {
                    self.speak(index, Segment::Data)?;
                }
            }
        }
        Ok(())
    }

    /// One small step of the exchange, so that its steps come in any order among the others.
    fn carry_some(&mut self) {
        let (link, most) = (self.random.choice(self.fleet.links()), self.random.usize(1..5));
        match (self.random.u8(..7), link) {
            (0..2, Some(link)) => self.fleet.send(link, most),
            (2..4, Some(link)) => drop(self.fleet.deliver(link, most)),
            (4, _) => self.fleet.connect(),
            _ => {
                let id = self.any_host();
                self.fleet.hosts.get_mut(&id).unwrap().follow_news();
            }
        }
    }

    fn disturb(&mut self) {
        match (self.random.u8(..8), self.random.choice(self.fleet.links())) {
            (0, _) if self.is_synced => {
                self.fleet.split();
                self.was_split = true;
                self.held.iter_mut().for_each(|held| held.is_portable = false);
                self.seen.splits += 1;
            }
            (1..3, _) => {
                let id = self.any_host();
                let text = self.text(id);
                self.fleet.stop(id);
                self.fleet.rig(id).restart(&text);
                self.fleet.start(id, false);
            }
            (_, Some(link)) => {
                self.fleet.sever(link);
                self.seen.lost_links += 1;
            }
            (_, None) => self.fleet.is_split = !self.is_synced,
        }
    }

    /// Afterwards, each can take every connection that it owes its backend.
    fn agree(&mut self) -> Outcome {
        self.fleet.flush();
        self.check()?;
        self.pass_until(self.now + 3)?;
        self.fleet.flush();
        self.check()?;
        if self.fleet.is_split && self.is_synced {
            return Ok(());
        }
        for Held { connection: Connection { tuple, backend, .. }, home, .. } in
            self.held.iter().filter(|it| it.is_portable)
        {
            for (id, host) in &self.fleet.hosts {
                if host.rig.keeper(*tuple) != Some(*backend) {
                    return Err(format!(
                        "{id} would break {tuple:?}, which {home} has on {backend}"
                    ));
                }
            }
        }
        self.was_split = false;
        self.were_cut.clear();
        self.check()
    }

    fn hand_over(&mut self) -> Outcome {
        self.agree()?;
        for index in 0..self.held.len() {
            let (home, Connection { backend, .. }) =
                (self.any_host(), &self.held[index].connection);
            if self.held[index].is_portable && self.held[index].home != home {
                self.seen.handed_over += 1;
                self.seen.on_unlisted_backend +=
                    u64::from(!self.files[&home].weights.contains_key(backend));
                self.held[index].home = home;
                if self.random.bool() {
                    self.speak(index, Segment::Data)?;
                }
            }
        }
        Ok(())
    }

    /// A balancer dies, or one joins, perhaps with a file that differs.
    fn change_fleet(&mut self) -> Outcome {
        self.fleet.is_split = !self.is_synced;
        self.agree()?;
        let id = self.any_host();
        if self.files.len() > self.random.usize(1..=3) {
            self.files.remove(&id);
            self.fleet.remove(id);
            self.held.retain(|held| held.home != id || held.is_portable);
            let heir = self.any_host();
            self.held.iter_mut().filter(|held| held.home == id).for_each(|held| held.home = heir);
            return Ok(());
        }
        let address = backend(self.random.u8(1..=5));
        let file = self.files[&id].edited(address, &mut self.random);
        self.add(file);
        self.seen.newcomers += 1;
        self.agree()?;
        assert!(!self.is_synced || self.fleet.hosts.values().all(|host| host.is_ready));
        Ok(())
    }

    /// At all balancers, or at one.
    fn control(&mut self) {
        let (address, one) = (backend(self.random.u8(1..=5)), self.any_host());
        let (action, file) =
            (self.random.u8(..20), self.files[&one].edited(address, &mut self.random));
        let ids = if self.random.bool() { vec![one] } else { self.files.keys().copied().collect() };
        for id in ids {
            let is_listed = self.files[&id].weights.contains_key(&address);
            match action {
                0..4 => {
                    self.files.insert(id, file.clone());
                    let text = self.text(id);
                    self.fleet.rig(id).reload(&text);
                }
                4..9 if is_listed => self.fleet.rig(id).set_drained(address, action < 6),
                9..14 => self.fleet.rig(id).set_down(address, action < 11),
                _ => drop(self.fleet.rig(id).sweep_some(self.random.usize(0..400))),
            }
        }
    }

    /// Every connection is kept by its own balancer, unless that has cut its backend.
    fn check(&mut self) -> Outcome {
        for host in self.fleet.hosts.values() {
            assert_eq!(host.rig.world.failed_records.get(), 0, "the table is meant to have room");
            for (_, member) in host.rig.state().members() {
                let cuts =
                    [Protocol::Tcp, Protocol::Udp].into_iter().filter(|it| member.is_cut(*it));
                self.were_cut.extend(cuts.map(|protocol| (member.address, protocol)));
            }
        }
        self.ended.retain(|(_, backend)| !self.were_cut.contains(&(*backend, Protocol::Tcp)));
        let mut outcome = Ok(());
        self.held.retain_mut(
            |Held { connection: Connection { tuple, backend, .. }, home, is_portable }| {
                *is_portable &= !self.were_cut.contains(&(*backend, tuple.protocol));
                let rig = &self.fleet.hosts[home].rig;
                let is_cut =
                    rig.member(*backend).is_some_and(|member| member.is_cut(tuple.protocol));
                if !is_cut && rig.keeper(*tuple) != Some(*backend) {
                    outcome = Err(format!("{home} has lost {tuple:?} on {backend}"));
                }
                !is_cut
            },
        );
        outcome
    }

    /// With the same file and verdicts, they soon track nothing, and have let go of their guests.
    fn settle(mut self) {
        let file =
            File { always: false, scheduling: "", ..self.files.values().next().unwrap().clone() };
        self.fleet.is_split = !self.is_synced;
        for id in self.files.keys().copied().collect::<Vec<_>>() {
            self.files.insert(id, file.clone());
            let text = self.text(id);
            let rig = self.fleet.rig(id);
            rig.reload(&text);
            (1..=5).for_each(|number| rig.set_down(backend(number), false));
            file.weights.keys().for_each(|address| rig.set_drained(*address, false));
        }
        for _ in 0..5 {
            self.fleet.agree();
            self.fleet.hosts.values_mut().for_each(|host| host.rig.wait(2 * TCP_IDLE));
        }
        for host in self.fleet.hosts.values() {
            assert!(!host.rig.balancer.is_tracking() && host.rig.census.entries == 0);
        }
    }
}

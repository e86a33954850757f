//! The model test. Random histories of changes of backends and of scheduler, floods, reused
//! ports, half-closed connections and restarts, on a tiny table, must keep the invariant at every step and then settle.
//!
//! `MODEL_HISTORIES=1000000` makes it long, and `MODEL_SEED` starts from a given history.

use std::{collections::BTreeMap, env, net::IpAddr, ops::Range};

use fastrand::Rng;
use lb_common::flow::Segment;
use lb_core::{config::Protocol, state::Scope};

use crate::rig::{HZ, Rig, Tuple};

pub const SECOND: u64 = HZ.0 as u64;
pub const TCP_IDLE: u64 = 40;
const UDP_IDLE: u64 = 15;
const DRAIN_TIMEOUT: u64 = 150;
const DOWN_GRACE: u64 = 12;
/// A half-open or half-closed connection may be lost when it is silent for longer.
const GIVE_WAY: u64 = 10;

#[test]
fn no_history_breaks_a_connection_and_all_settle() {
    let mut seen = Coverage::default();
    for seed in seeds(3000) {
        History::new(seed, &mut seen).run();
    }
    println!("{seen:?}");
    let Coverage { kept_on_old_backend, failed_records, reused_tuples, restarts } = seen;
    assert!([kept_on_old_backend, failed_records, reused_tuples, restarts].iter().all(|n| *n > 0));
}

pub fn seeds(by_default: u64) -> Range<u64> {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().expect(name));
    let first = number("MODEL_SEED", 0);
    first..first + number("MODEL_HISTORIES", by_default)
}

/// That the histories reach the cases that matter.
#[derive(Debug, Default)]
struct Coverage {
    kept_on_old_backend: u64,
    failed_records: u64,
    reused_tuples: u64,
    restarts: u64,
}

pub struct Connection {
    pub tuple: Tuple,
    pub backend: IpAddr,
    pub spoke: u64,
    /// Half-open or half-closed.
    pub weak: bool,
    pub closed: bool,
}

impl Connection {
    /// The last moment at which it can speak and still be owed its backend.
    pub fn deadline(&self) -> u64 {
        self.spoke
            + SECOND
                * match self.tuple.protocol {
                    Protocol::Udp => UDP_IDLE,
                    Protocol::Tcp if self.weak => GIVE_WAY,
                    Protocol::Tcp => TCP_IDLE,
                }
    }
}

#[derive(Clone)]
pub struct File {
    pub weights: BTreeMap<IpAddr, u16>,
    pub table_size: u32,
    pub max_flows: u32,
    pub always: bool,
    pub scheduling: &'static str,
    pub backup: IpAddr,
}

impl File {
    pub fn random(random: &mut Rng) -> Self {
        Self {
            weights: (1..=random.u8(1..=4)).map(|n| (backend(n), 1)).collect(),
            table_size: [7, 7, 31][random.usize(..3)],
            max_flows: 8 << random.u32(..5),
            always: random.u8(..8) == 0,
            scheduling: scheduling(random),
            backup: backend(random.u8(1..=10)),
        }
    }

    pub fn edited(&self, address: IpAddr, random: &mut Rng) -> Self {
        let mut file = self.clone();
        match random.u8(..10) {
            0 => file.always = !file.always,
            8.. => file.scheduling = scheduling(random),
            1..4 if file.weights.len() > 1 => drop(file.weights.remove(&address)),
            _ => drop(file.weights.insert(address, random.u16(..4))),
        }
        file
    }

    pub fn text(&self) -> String {
        let Self { table_size, max_flows, scheduling, .. } = self;
        let backends: String = self
            .weights
            .iter()
            .map(|(a, w)| {
                let backup = *a == self.backup && self.weights.len() > 1;
                format!("{{ address = '{a}', weight = {w}, backup = {backup} }},")
            })
            .collect();
        let track = if self.always { "track = 'always'" } else { "" };
        format!(
            "max_flows = {max_flows}
            [service.web]
            listen = ['192.0.2.1:80', '192.0.2.1:80/udp', '[2001:db8::1]:80']
            forward = 'ipip'
            backends = [{backends}]
            table_size = {table_size}
            {track}
            {scheduling}
            idle_timeout = {{ tcp = '{TCP_IDLE}s', udp = '{UDP_IDLE}s' }}
            drain_timeout = '{DRAIN_TIMEOUT}s'
            down_grace = '{DOWN_GRACE}s'"
        )
    }
}

struct History<'a> {
    seed: u64,
    random: Rng,
    rig: Rig,
    file: File,
    controller_runs: bool,
    connections: Vec<Connection>,
    ended: Vec<Tuple>,
    clients: u32,
    /// Since when each backend has been drained or removed, and since when it has been down.
    leaving: BTreeMap<IpAddr, u64>,
    down: BTreeMap<IpAddr, u64>,
    seen: &'a mut Coverage,
}

fn scheduling(random: &mut Rng) -> &'static str {
    let others = [
        "scheduler = 'ring'",
        "scheduler = 'modulo'",
        "scheduler = 'round-robin'",
        "scheduler = 'random'",
        "scheduler = 'least-conn'",
        "scheduler = 'two-choices'",
        "sticky = '20s'",
        "slow_start = '30s'",
        "scheduler = 'least-conn'\nsticky = '20s'\nslow_start = '30s'",
    ];
    others.get(random.usize(..2 * others.len())).unwrap_or(&"")
}

pub fn backend(number: u8) -> IpAddr {
    [10, 0, 0, number].into()
}

pub fn new_tuple(number: u32, protocol: Protocol, random: &mut Rng) -> Tuple {
    let (client, service): (IpAddr, _) = match protocol {
        Protocol::Tcp if random.bool() => {
            (std::net::Ipv6Addr::from(u128::from(number) << 64).into(), "[2001:db8::1]:80")
        }
        _ => (std::net::Ipv4Addr::from(number).into(), "192.0.2.1:80"),
    };
    Tuple { client: (client, random.u16(..)).into(), service: service.parse().unwrap(), protocol }
}

impl<'a> History<'a> {
    fn new(seed: u64, seen: &'a mut Coverage) -> Self {
        let mut random = Rng::with_seed(seed);
        let file = File::random(&mut random);
        Self {
            seed,
            rig: Rig::seeded(&file.text(), seed),
            random,
            file,
            controller_runs: true,
            connections: Vec::new(),
            ended: Vec::new(),
            clients: 0,
            leaving: BTreeMap::new(),
            down: BTreeMap::new(),
            seen,
        }
    }

    fn run(mut self) {
        let floods = self.random.bool();
        for _ in 0..300 {
            match self.random.u8(..100) {
                0..20 => self.open(),
                20..35 => self.with_one(|history, index| history.speak(index, Segment::Data)),
                35..39 => self.with_one(|history, index| history.speak(index, Segment::Close)),
                39..48 => self.with_one(Self::end),
                48..56 if floods => self.flood(),
                56..72 => self.pass_time(),
                _ if self.controller_runs => self.control(),
                _ if self.random.u8(..4) == 0 => self.restart(),
                _ => {}
            }
            self.check();
        }
        self.settle();
    }

    fn with_one(&mut self, act: impl Fn(&mut Self, usize)) {
        if let Some(index) = self.random.choice(0..self.connections.len()) {
            act(self, index);
        }
    }

    fn new_tuple(&mut self, protocol: Protocol) -> Tuple {
        self.clients += 1;
        new_tuple(self.clients, protocol, &mut self.random)
    }

    /// Where it went, and whether it found no room in the flow table.
    fn send(&mut self, tuple: Tuple, segment: Segment) -> (Option<IpAddr>, bool) {
        let segment = if tuple.protocol == Protocol::Udp { Segment::Datagram } else { segment };
        let backend = self.rig.send(tuple, segment);
        let failed = self.rig.world.failed_records.take();
        self.seen.failed_records += failed;
        (backend, failed > 0)
    }

    fn open(&mut self) {
        let tuple = match self.random.u8(..4) {
            0 => self.new_tuple(Protocol::Udp),
            1 if !self.ended.is_empty() => {
                self.seen.reused_tuples += 1;
                self.ended.swap_remove(self.random.usize(..self.ended.len()))
            }
            _ => self.new_tuple(Protocol::Tcp),
        };
        let (Some(backend), failed) = self.send(tuple, Segment::Syn) else { return };
        match tuple.protocol {
            Protocol::Udp if failed => return,
            Protocol::Tcp if !failed && self.controller_runs => {
                let takes_new = self.rig.member(backend).unwrap().takes_new();
                assert!(takes_new, "seed {}: a SYN went to {backend}, which takes none", self.seed);
            }
            _ => {}
        }
        let spoke = self.rig.world.now;
        self.connections.push(Connection { tuple, backend, spoke, weak: true, closed: false });
        // A known loss: an unrecorded handshake that straddles the end of its slot's move.
        if failed {
            self.speak(self.connections.len() - 1, Segment::Data);
        }
    }

    fn speak(&mut self, index: usize, segment: Segment) {
        let Connection { tuple, backend, .. } = self.connections[index];
        let (went_to, failed) = self.send(tuple, segment);
        assert_eq!(went_to, Some(backend), "seed {}: {tuple:?} broke", self.seed);
        self.seen.kept_on_old_backend += u64::from(!self.rig.member(backend).unwrap().takes_new());
        let connection = &mut self.connections[index];
        connection.spoke = self.rig.world.now;
        connection.closed |= segment == Segment::Close;
        connection.weak = connection.closed;
        if failed && tuple.protocol == Protocol::Udp {
            self.connections.remove(index);
        }
    }

    /// With a FIN or RST that arrives, or without.
    fn end(&mut self, index: usize) {
        let tuple = self.connections.remove(index).tuple;
        if self.random.bool() {
            self.send(tuple, Segment::Close);
        }
        self.ended.push(tuple);
    }

    fn flood(&mut self) {
        let segment = if self.random.bool() { Segment::Syn } else { Segment::Data };
        for _ in 0..self.random.u32(1..200) {
            let tuple = self.new_tuple(Protocol::Tcp);
            self.send(tuple, segment);
        }
    }

    /// Connections speak as late as they may.
    fn pass_time(&mut self) {
        let end = self.rig.world.now + self.random.u64(1..TCP_IDLE * SECOND / 2);
        while self.rig.world.now < end {
            let next = self.connections.iter().map(Connection::deadline).min().unwrap_or(end);
            self.rig.world.now = next.min(end);
            if self.controller_runs {
                self.rig.step(Scope::Deadlines);
                self.check();
            }
            for index in (0..self.connections.len()).rev() {
                if self.connections[index].deadline() == self.rig.world.now {
                    self.speak(index, Segment::Data);
                }
            }
        }
    }

    fn control(&mut self) {
        let (address, now) = (backend(self.random.u8(1..=5)), self.rig.world.now);
        let listed = self.file.weights.contains_key(&address);
        match self.random.u8(..20) {
            0..3 => {
                self.file = self.file.edited(address, &mut self.random);
                self.note_listing(address, listed);
                self.rig.reload(&self.file.text());
            }
            3..5 if listed => {
                self.leaving.entry(address).or_insert(now);
                self.rig.set_drained(address, true);
            }
            5..8 if listed => {
                self.leaving.remove(&address);
                self.rig.set_drained(address, false);
            }
            8..10 => {
                self.down.entry(address).or_insert(now);
                self.rig.set_down(address, true);
            }
            10..13 => {
                self.down.remove(&address);
                self.rig.set_down(address, false);
            }
            13 => {
                match self.random.u8(..3) {
                    0 => {
                        let edited = self.file.edited(address, &mut self.random);
                        self.rig.die_reloading(&edited.text());
                    }
                    1 => self.rig.freeze(),
                    _ => {}
                }
                self.controller_runs = false;
            }
            _ => drop(self.rig.sweep_some(self.random.usize(0..12))),
        }
    }

    fn note_listing(&mut self, address: IpAddr, was_listed: bool) {
        match (was_listed, self.file.weights.contains_key(&address)) {
            (true, false) => drop(self.leaving.entry(address).or_insert(self.rig.world.now)),
            (false, true) => drop(self.leaving.remove(&address)),
            _ => {}
        }
    }

    fn restart(&mut self) {
        self.file.max_flows <<= u32::from(self.random.u8(..4) == 0);
        self.rig.restart(&self.file.text());
        self.controller_runs = true;
        self.seen.restarts += 1;
    }

    /// Every live connection is in the flow table or on its slot's `previous`, unless its
    /// backend has been cut, and for a reason.
    fn check(&mut self) {
        let Self { rig, connections, leaving, down, seed, .. } = self;
        connections.retain(|&Connection { tuple, backend, .. }| {
            let member = rig.member(backend);
            if member
                .unwrap_or_else(|| panic!("seed {seed}: {backend} is gone"))
                .is_cut(tuple.protocol)
            {
                let lasted = |since: Option<&u64>, seconds| {
                    since.is_some_and(|since| since + seconds * SECOND <= rig.world.now)
                };
                let grace = if tuple.protocol == Protocol::Tcp { DOWN_GRACE } else { 0 };
                let due = lasted(leaving.get(&backend), DRAIN_TIMEOUT)
                    || lasted(down.get(&backend), grace);
                assert!(due, "seed {seed}: {backend} was cut early");
                return false;
            }
            assert_eq!(rig.keeper(tuple), Some(backend), "seed {seed}: {tuple:?} is lost");
            true
        });
    }

    fn settle(mut self) {
        (self.file.always, self.file.scheduling) = (false, "");
        self.rig.restart(&self.file.text());
        self.rig.wait(2 * TCP_IDLE);
        self.rig.wait(0);
        assert!(self.rig.is_settled(), "seed {}: slots are unsettled", self.seed);
        assert_eq!(self.rig.census.entries, 0, "seed {}", self.seed);
        assert_eq!(
            self.rig.state().members().count(),
            self.file.weights.len(),
            "seed {}",
            self.seed
        );
        assert!(!self.rig.balancer.is_tracking(), "seed {}", self.seed);
    }
}

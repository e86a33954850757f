//! Several balancers, whose messages wait in queues until a test delivers or loses them.

use std::{
    collections::{BTreeMap, VecDeque},
    net::SocketAddr,
};

use lb_core::{
    flows::Tables,
    image,
    state::Scope,
    sync::{
        Exchange, PeerState, Store,
        wire::{Message, Request, Wire},
    },
};

use crate::{nat::Table, rig::Rig};

/// The file is its own key, since it is the only one that there is.
pub const SYNC: &str = "sync = { listen = '0.0.0.0', key_file = 'turnout.toml', peers = [] }";

pub struct Host {
    pub rig: Rig,
    pub nat: Table,
    /// `None` while its controller does not run.
    pub exchange: Option<Exchange>,
    pub is_ready: bool,
}

#[derive(Default)]
struct Link {
    requests: VecDeque<Vec<u8>>,
    reports: VecDeque<Vec<u8>>,
}

#[derive(Default)]
pub struct Fleet {
    pub hosts: BTreeMap<u8, Host>,
    /// By subscriber, and then the one who reports.
    links: BTreeMap<(u8, u8), Link>,
    /// No new connection can be made.
    pub is_split: bool,
    pub bytes: usize,
}

fn address(host: u8) -> SocketAddr {
    ([10, 9, 0, host], 7400).into()
}

impl Host {
    /// Runs `work` on its exchange, if that runs, with the state in force.
    fn with<T>(&mut self, work: impl FnOnce(&mut Exchange, &Store) -> T) -> Option<T> {
        let (exchange, world) = (self.exchange.as_mut()?, &self.rig.world);
        exchange.follow(&self.rig.balancer, world.moment());
        let nat = self.nat.at(&self.rig).table;
        let tables = Tables { tracked: world.flows(), nat, loads: &world.loads };
        let header = image::header(self.rig.image()).unwrap();
        Some(work(exchange, &Store { tables, header, clocks: world, counts: world }))
    }

    /// Returns whether there was any.
    pub fn follow_news(&mut self) -> bool {
        let news = self.with(|exchange, store| exchange.news(store.now())).flatten();
        news.inspect(|news| {
            self.rig.follow_peers(news);
            self.is_ready = news.is_ready;
        })
        .is_some()
    }
}

impl Fleet {
    /// Each has these services, with clocks and secrets of its own.
    pub fn of(count: u8, file: &str) -> Self {
        let mut fleet = Self::default();
        (0..count).for_each(|id| fleet.add(id, Rig::seeded(&format!("{SYNC}\n{file}"), id.into())));
        fleet.agree();
        fleet
    }

    pub fn rig(&mut self, id: u8) -> &mut Rig {
        &mut self.hosts.get_mut(&id).unwrap().rig
    }

    pub fn add(&mut self, id: u8, rig: Rig) {
        self.hosts
            .insert(id, Host { nat: Table::for_rig(&rig), rig, exchange: None, is_ready: false });
        self.start(id, true);
    }

    pub fn remove(&mut self, id: u8) {
        self.stop(id);
        self.hosts.remove(&id);
        self.list_peers();
    }

    pub fn start(&mut self, id: u8, is_cold: bool) {
        let Host { rig, exchange, is_ready, .. } = self.hosts.get_mut(&id).unwrap();
        *exchange = Some(Exchange::new(id.into(), &rig.balancer, is_cold, rig.world.moment()));
        *is_ready = false;
        self.list_peers();
    }

    pub fn stop(&mut self, id: u8) {
        for link in self.links().into_iter().filter(|(one, other)| [*one, *other].contains(&id)) {
            self.sever(link);
        }
        self.hosts.get_mut(&id).unwrap().exchange = None;
    }

    fn list_peers(&mut self) {
        let all: Vec<_> = self.hosts.keys().copied().collect();
        for (id, host) in &mut self.hosts {
            let peers = all.iter().filter(|other| *other != id).copied().map(address).collect();
            host.with(|exchange, _| exchange.set_peers(&peers, true));
        }
    }

    fn with<T>(&mut self, id: u8, work: impl FnOnce(&mut Exchange, &Store) -> T) -> Option<T> {
        self.hosts.get_mut(&id)?.with(work)
    }

    pub fn links(&self) -> Vec<(u8, u8)> {
        self.links.keys().copied().collect()
    }

    /// What is on the way is lost.
    pub fn sever(&mut self, (subscriber, reporter): (u8, u8)) {
        self.links.remove(&(subscriber, reporter));
        self.with(reporter, |exchange, _| exchange.unsubscribe(subscriber.into()));
        self.with(subscriber, |exchange, store| {
            exchange.disconnected(
                address(reporter),
                PeerState::Unreachable,
                String::new(),
                store.now(),
            )
        });
    }

    pub fn split(&mut self) {
        self.is_split = true;
        self.links().into_iter().for_each(|link| self.sever(link));
    }

    pub fn connect(&mut self) {
        let running =
            self.hosts.iter().filter(|(_, host)| host.exchange.is_some() && !self.is_split);
        let running: Vec<_> = running.map(|(id, _)| *id).collect();
        for (&subscriber, &reporter) in
            running.iter().flat_map(|a| running.iter().map(move |b| (a, b)))
        {
            if subscriber != reporter && !self.links.contains_key(&(subscriber, reporter)) {
                self.links.insert((subscriber, reporter), Link::default());
                self.with(reporter, |exchange, store| exchange.subscribe(subscriber.into(), store));
                self.with(subscriber, |exchange, _| exchange.connected(address(reporter)));
            }
        }
    }

    /// Each end sends up to `most` messages.
    pub fn send(&mut self, (subscriber, reporter): (u8, u8), most: usize) {
        let requests = self.with(subscriber, |exchange, store| {
            let requests =
                std::iter::from_fn(|| exchange.next_request(address(reporter), store.now()));
            requests.take(most).map(|request| request.encode()).collect::<Vec<_>>()
        });
        let reports = self.with(reporter, |exchange, store| {
            exchange.collect(store);
            let messages = std::iter::from_fn(|| exchange.next_message(subscriber.into(), store));
            messages.take(most).map(|message| message.encode()).collect::<Vec<_>>()
        });
        self.bytes += requests.iter().chain(&reports).flatten().map(Vec::len).sum::<usize>();
        let link = self.links.get_mut(&(subscriber, reporter)).unwrap();
        link.requests.extend(requests.unwrap());
        link.reports.extend(reports.unwrap());
    }

    /// Up to `most` messages reach each end. Returns whether any did.
    pub fn deliver(&mut self, (subscriber, reporter): (u8, u8), most: usize) -> bool {
        let Link { requests, reports } = self.links.get_mut(&(subscriber, reporter)).unwrap();
        let [requests, reports] = [requests, reports]
            .map(|queue| queue.drain(..most.min(queue.len())).collect::<Vec<_>>());
        for bytes in &requests {
            self.with(reporter, |it, _| {
                it.hear(subscriber.into(), &Request::decode(bytes).unwrap())
            });
        }
        for bytes in &reports {
            let message = Message::decode(bytes).unwrap();
            self.with(subscriber, |it, store| it.receive(address(reporter), message, store));
        }
        !requests.is_empty() || !reports.is_empty()
    }

    /// Until nothing is left to say, without time passing.
    pub fn flush(&mut self) {
        self.connect();
        for _ in 0..100 {
            let mut is_busy = false;
            for link in self.links() {
                self.send(link, usize::MAX);
                is_busy |= self.deliver(link, usize::MAX);
            }
            self.hosts.values_mut().for_each(|host| is_busy |= host.follow_news());
            if !is_busy {
                return;
            }
        }
        panic!("the balancers never stop talking");
    }

    pub fn pass(&mut self, ticks: u64) {
        for host in self.hosts.values_mut() {
            host.rig.world.now += ticks;
            if host.exchange.is_some() {
                host.rig.step(Scope::Deadlines);
            }
        }
    }

    /// Long enough for what waits a moment to be said too.
    pub fn agree(&mut self) {
        self.flush();
        self.pass(3);
        self.flush();
    }
}

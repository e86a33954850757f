//! Two records of what happened in a cluster, and what must be true of each.

use std::{
    collections::BTreeMap,
    iter,
    net::UdpSocket,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use xtask::lab::{Etcd, Family, Lab, SERVICE, wait_until};

use crate::connections::rig::Background;

pub const PORT: u16 = 6000;
/// So many flows that chance leaves no balancer without one.
const WRITERS: usize = 60;

/// Numbered datagrams that go out through all balancers, and the backends that get them.
pub struct Writes(Background<Journal>);

struct Journal {
    writers: Vec<UdpSocket>,
    backends: Vec<UdpSocket>,
    /// Just before each was sent.
    sent: Vec<Instant>,
    /// By backend.
    terms: BTreeMap<usize, Term>,
}

/// Neither time can make an overlap seem longer than it was, however busy the machine.
#[derive(Debug)]
struct Term {
    /// By then, the backend had a write.
    begun: Instant,
    /// After this, it got another.
    lasted: Instant,
}

impl Writes {
    pub fn start(lab: &Lab) -> Result<Self> {
        let service = SERVICE.port(Family::V4, PORT);
        let writer = || UdpSocket::bind((lab.client.address.v4, 0));
        let writers = lab
            .client
            .enter(|| Ok(iter::repeat_with(writer).take(WRITERS).collect::<Result<_, _>>()?))?;
        let backends = lab.backends.iter().map(|backend| {
            let socket = backend.enter(|| Ok(UdpSocket::bind(service)?))?;
            Ok(socket.set_nonblocking(true).map(|()| socket)?)
        });
        let backends = backends.collect::<Result<_>>()?;
        let journal = Journal { writers, backends, sent: Vec::new(), terms: BTreeMap::new() };
        Ok(Self(Background::start(&lab.client, Duration::from_millis(1), journal, Journal::step)))
    }

    pub fn wait_for(&self, backend: usize) -> Result<()> {
        wait_until(&format!("backend {backend} gets writes"), || {
            Ok(self.0.state().terms.contains_key(&backend))
        })
    }

    /// Returns when each flow has written again.
    pub fn wait_for_round(&self) -> Result<()> {
        let end = self.0.state().sent.len() + WRITERS;
        wait_until("each flow has written", || Ok(self.0.state().sent.len() > end))
    }

    /// Each backend had its turn, and got nothing that was sent once the next had a write.
    pub fn expect_one_primary_at_a_time(self) -> Result<()> {
        let Journal { terms, backends, sent, .. } = self.0.stop()?;
        ensure!(terms.len() == backends.len(), "only {:?} had writes", terms.keys());
        for (old, before) in &terms {
            for (new, after) in terms.range(old + 1..) {
                let overlap = before.lasted.saturating_duration_since(after.begun);
                ensure!(overlap.is_zero(), "{old} and {new} both had writes, for {overlap:?}");
            }
        }
        eprintln!("{} writes went to {} primaries in turn", sent.len(), terms.len());
        Ok(())
    }
}

impl Journal {
    fn step(&mut self) -> Result<()> {
        let number = self.sent.len();
        self.sent.push(Instant::now());
        self.writers[number % WRITERS]
            .send_to(&number.to_ne_bytes(), SERVICE.port(Family::V4, PORT))?;
        let mut write = [0; size_of::<usize>()];
        for (backend, socket) in self.backends.iter().enumerate() {
            while socket.recv(&mut write).is_ok() {
                let (begun, lasted) = (Instant::now(), self.sent[usize::from_ne_bytes(write)]);
                let term = self.terms.entry(backend).or_insert(Term { begun, lasted });
                term.lasted = term.lasted.max(lasted);
            }
        }
        Ok(())
    }
}

/// Replays all that etcd has stored. Each write of a leader must bear the epoch of the one that
/// held the office at that revision. Returns how many leaders wrote.
pub fn expect_one_leader_at_a_time(etcd: &Etcd) -> Result<usize> {
    const SHARED: &str = "/turnout/lab/v1/shared/";
    const LEADERS_KEYS: [&str; 5] = ["ruled/", "rulings/", "primaries", "holders", "dissent"];
    let (node, etcdctl) = etcd.client()?;
    let watch = node.spawn(&format!("{etcdctl} watch --rev 1 --prefix {SHARED} -w fields"))?;
    wait_until("the end is marked", || {
        Ok(etcd.control(&format!("put {SHARED}the-end 1")).is_ok())
    })?;
    wait_until("the history is read", || Ok(watch.log().contains("the-end")))?;

    let (log, mut in_office, mut writers) = (watch.log(), None, Vec::new());
    let (history, _) = log.rsplit_once("\"Type\" : ").context("there is no history")?;
    for event in history.split("\"Type\" : ").skip(1) {
        let field = |name: &str| {
            let value = event.lines().find_map(|it| it.strip_prefix(&format!("\"{name}\" : ")));
            value.with_context(|| format!("no {name} in {event}"))
        };
        let key = field("Key")?.trim_matches('"').trim_start_matches(SHARED);
        if key == "leader" {
            in_office = event.starts_with("PUT").then_some(field("CreateRevision")?.parse()?);
        } else if LEADERS_KEYS.iter().any(|it| key.starts_with(it)) {
            let value: String = serde_json::from_str(field("Value")?)?;
            let epoch = serde_json::from_str::<serde_json::Value>(&value)?["epoch"].as_u64();
            ensure!(epoch.is_some() && epoch == in_office, "while {in_office:?} led: {event}");
            writers.push(epoch);
        }
    }
    writers.dedup();
    Ok(writers.len())
}

//! The soak's clients, and the check of them and of the counters that follows each step.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use xtask::lab::{Family, Subnet};

use super::{
    Way,
    counts::Counts,
    losses::{Loss, Span},
};
use crate::{
    connections::{
        rig::{Break, Conversation, Crowd, Rig, Transport},
        storm::Storm,
    },
    support::json::items,
};

/// How many of each transport and family last to the end.
const HELD: [(Transport, usize); 2] = [(Transport::Tcp, 60), (Transport::PatientUdp, 20)];
const PAUSE: Duration = Duration::from_millis(100);
/// Races may break one conversation in so many.
const RARE: usize = 5000;
/// A flood's ACKs belong to no flow, and its SYNs fill the table.
const NAT_DROPS: [&str; 2] = ["no_flow", "table_full"];
const OUTAGE_DROPS: [&str; 3] = ["no_next_hop", "no_backend", "no_route"];

pub struct Ledger {
    way: Way,
    crowd: Crowd,
    history: Vec<Span>,
    first: Counts,
    /// When the latest audit began, and what it found.
    audited: Instant,
    failing: BTreeSet<u8>,
    latest: Counts,
    tally: Tally,
}

#[derive(Debug, Default)]
pub struct Tally {
    conversations: usize,
    exchanges: u64,
    frames: u64,
    failed_records: u64,
    longest_silence: Duration,
    losses: BTreeMap<Loss, usize>,
}

impl Ledger {
    pub fn open(way: Way, rig: &Rig) -> Result<Self> {
        let first = Counts::of(rig)?;
        let mut ledger = Self {
            way,
            crowd: Crowd::empty(&rig.lab.client, PAUSE)?,
            history: Vec::new(),
            audited: Instant::now(),
            failing: BTreeSet::new(),
            latest: first.clone(),
            first,
            tally: Tally::default(),
        };
        let mut kinds = Vec::new();
        for family in way.client_families() {
            for (transport, count) in HELD {
                (0..count).try_for_each(|_| ledger.hold(rig, transport, family))?;
                kinds.push((transport, family));
            }
        }
        ledger.crowd.admit(kinds);
        Ok(ledger)
    }

    fn hold(&mut self, rig: &Rig, transport: Transport, family: Family) -> Result<()> {
        self.crowd.hold(vec![rig.lab.client.enter(|| Conversation::open(transport, family, 0))?]);
        self.tally.conversations += 1;
        Ok(())
    }

    /// Accounts for all since the last call. The link was down for `outage` meanwhile.
    pub fn audit(&mut self, storm: &Storm, outage: Option<Duration>) -> Result<()> {
        let (rig, crowd) = (&storm.rig, self.crowd.take_tally());
        let start = mem::replace(&mut self.audited, Instant::now());
        let before = mem::replace(&mut self.latest, Counts::of(rig)?);
        self.latest.check_since(&self.first)?;
        for reason in self.latest.drops_since(&before) {
            let is_expected = self.way.is_nat() && NAT_DROPS.contains(&reason)
                || outage.is_some() && OUTAGE_DROPS.contains(&reason);
            ensure!(is_expected, "packets were dropped as {reason}");
        }
        let was_full = self.latest.failed_records > before.failed_records;
        let recorded = if was_full { recorded_udp_clients(rig)? } else { BTreeSet::new() };
        let failing = &mem::replace(&mut self.failing, storm.failing.clone()) | &self.failing;
        self.history.push(Span {
            time: start..Instant::now(),
            failing,
            outage,
            was_full,
            recorded,
        });

        let tally = &mut self.tally;
        tally.conversations += crowd.newcomers;
        tally.exchanges += crowd.exchanges;
        tally.frames = self.latest.frames_since(&self.first);
        tally.failed_records = self.latest.failed_records;
        tally.longest_silence = tally.longest_silence.max(crowd.longest_silence);
        crowd
            .broken_held
            .iter()
            .chain(&crowd.broken_newcomers)
            .try_for_each(|it| self.judge(it))?;
        for Break { transport, ends, .. } in crowd.broken_held {
            let (client, _) = ends.context("one that is held has been answered")?;
            self.hold(rig, transport, Family::of(client.ip()))?;
        }
        Ok(())
    }

    fn judge(&mut self, broken: &Break) -> Result<()> {
        let Some(loss) = Loss::of(broken, &self.history) else {
            let since = self.history.iter().filter(|span| span.time.end >= broken.spoke);
            let since = Vec::from_iter(since.map(|it| (&it.failing, it.outage, it.was_full)));
            bail!("a conversation broke: {broken:?}, with (failing, outage, full) {since:?}");
        };
        if loss.is_race() {
            println!("{}: {loss:?}: {broken:?}", self.way);
        }
        let Tally { losses, conversations, .. } = &mut self.tally;
        *losses.entry(loss).or_default() += 1;
        let races: usize = losses.iter().filter(|(loss, _)| loss.is_race()).map(|it| it.1).sum();
        ensure!(races <= conversations.div_ceil(RARE), "too many broke for a race: {broken:?}");
        Ok(())
    }

    /// Lets each speak once more, and then sends them all away.
    pub fn close(mut self, storm: &Storm) -> Result<Tally> {
        self.crowd.admit(Vec::new());
        self.crowd.wait_for_round()?;
        self.audit(storm, None)?;
        self.crowd.stop()?;
        Ok(self.tally)
    }
}

fn recorded_udp_clients(rig: &Rig) -> Result<BTreeSet<SocketAddr>> {
    let mut clients = BTreeSet::new();
    for family in Family::BOTH {
        let list = rig.json(&format!("flows --client {}", Subnet::CLIENTS.prefix(family)))?;
        for flow in items(&list["flows"]).filter(|flow| flow["protocol"] == "udp") {
            clients.insert(flow["client"].as_str().context("no client")?.parse()?);
        }
    }
    Ok(clients)
}

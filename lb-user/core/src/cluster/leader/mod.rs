//! The leader's decisions. It keeps only timers, so any member can take over from the ledger.

mod holders;
mod inbox;
mod rulings;
mod seats;

use std::{collections::BTreeMap, time::Duration};

pub use inbox::Inbox;
use rulings::Judge;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{
    BackendId, Bulletin, Dissent, Key, Ledger, Revision, Ruling, Signed, Survey, Write,
    ledger::Shard, records::grouped,
};
use crate::discovery::Answer;

/// Tables differ for a moment at every change, which is not worth a write to all members.
const LASTING_DISSENT: Duration = Duration::from_secs(1);
const LASTING_FAULT: Duration = Duration::from_secs(2);

/// Times count from any fixed moment.
pub struct Leader {
    node: String,
    epoch: Revision,
    judge: Judge,
    differing_since: BTreeMap<String, Duration>,
    unfit_since: Option<Duration>,
}

#[derive(Default)]
pub struct Decision {
    /// To be made only while the epoch lasts. The ledger must have them before the next decision.
    pub writes: Vec<Write>,
    /// When to decide again, even without news.
    pub due: Option<Duration>,
    /// Most of the others would do better.
    pub resigns: bool,
}

impl Decision {
    fn again_at(&mut self, time: Duration) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    /// Whether something has lasted for `span`. If not, it will be looked at when it has.
    fn has_lasted(&mut self, since: Duration, span: Duration, now: Duration) -> bool {
        if now < since + span {
            self.again_at(since + span);
        }
        now >= since + span
    }
}

impl Leader {
    pub fn new(node: &str, epoch: Revision) -> Self {
        let (judge, differing_since, unfit_since) = Default::default();
        Self { node: node.to_owned(), epoch, judge, differing_since, unfit_since }
    }

    pub fn decide(
        &mut self,
        ledger: &Ledger,
        inbox: &Inbox,
        survey: &Survey,
        now: Duration,
    ) -> Decision {
        let mut decision = Decision::default();
        let rulings = self.judge.rule(ledger, inbox, survey, now, &mut decision);
        let primaries = seats::fill(ledger, inbox, survey, &rulings);
        let holders = holders::choose(ledger, inbox);
        let dissent = self.lasting_dissent(ledger, inbox, now, &mut decision);
        decision.resigns = self.is_unfit(ledger, inbox, now, &mut decision);

        let writes = &mut decision.writes;
        writes.extend(self.if_changed(Key::Primaries, &primaries, &ledger.primaries));
        for (shard, rulings) in rulings.into_iter().enumerate() {
            writes.extend(self.rulings(shard, rulings, ledger));
        }
        writes.extend(self.answers(ledger, survey));
        writes.extend(self.if_changed(Key::Holders, &holders, &ledger.holders));
        writes.extend(self.if_changed(Key::Dissent, &dissent, &ledger.dissent));
        decision
    }

    fn signed(&self, key: Key, value: &impl Serialize) -> Write {
        key.with(&Signed { epoch: self.epoch, value })
    }

    fn if_changed<T: Serialize + PartialEq>(&self, key: Key, new: &T, old: &T) -> Option<Write> {
        (new != old).then(|| self.signed(key, new))
    }

    /// Members may read the first write without the second, and must not then take a backend that
    /// joins or leaves for one that is up.
    fn rulings(
        &self,
        shard: usize,
        mut rulings: FxHashMap<BackendId, Ruling>,
        ledger: &Ledger,
    ) -> impl Iterator<Item = Write> + use<> {
        let Shard { ruled: was_ruled, exceptions: before } = &ledger.rulings[shard];
        let ruled: FxHashSet<_> = rulings.keys().copied().collect();
        rulings.retain(|_, ruling| *ruling != Ruling::UP);
        let leaving = before.iter().filter(|(id, _)| was_ruled.contains(id) && !ruled.contains(id));
        rulings.extend(leaving.map(|(id, ruling)| (*id, ruling.clone())));
        let exceptions =
            (rulings != **before).then(|| self.signed(Key::Rulings(shard), &grouped(rulings)));
        exceptions.into_iter().chain(self.if_changed(Key::Ruled(shard), &ruled, was_ruled))
    }

    /// Name servers may tell each member something else, so all take the leader's answers.
    fn answers(&self, ledger: &Ledger, survey: &Survey) -> Vec<Write> {
        let answers = survey.answers.iter().filter_map(|(question, answer)| {
            let is_failed_lookup = question.host().is_some() && answer.trouble.is_some();
            let last = ledger.answer(question).filter(|_| is_failed_lookup).unwrap_or(answer);
            Some((question.key()?, Answer { endpoints: last.endpoints.clone(), ..answer.clone() }))
        });
        let answers: BTreeMap<_, _> = answers.collect();
        let gone = ledger.answers.keys().filter(|key| !answers.contains_key(*key));
        let changed = answers.iter().filter(|(key, it)| ledger.answers.get(*key) != Some(it));
        (changed.map(|(key, answer)| self.signed(Key::Answer(key.clone()), answer)))
            .chain(gone.map(|key| (Key::Answer(key.clone()), None)))
            .collect()
    }

    fn lasting_dissent(
        &mut self,
        ledger: &Ledger,
        inbox: &Inbox,
        now: Duration,
        decision: &mut Decision,
    ) -> BTreeMap<String, Dissent> {
        let mut dissent = inbox.dissent(ledger);
        self.differing_since.retain(|node, _| dissent.get(node).is_some_and(|it| it.differs));
        for (node, dissent) in dissent.iter_mut().filter(|(_, dissent)| dissent.differs) {
            let since = *self.differing_since.entry(node.clone()).or_insert(now);
            dissent.differs = ledger.dissent.get(node).is_some_and(|known| known.differs)
                || decision.has_lasted(since, LASTING_DISSENT, now);
        }
        dissent.retain(|_, dissent| *dissent != Dissent::default());
        dissent
    }

    fn is_unfit(
        &mut self,
        ledger: &Ledger,
        inbox: &Inbox,
        now: Duration,
        decision: &mut Decision,
    ) -> bool {
        let faults = |node: &str| inbox.bulletin(node).map(Bulletin::faults);
        let own = faults(&self.node).unwrap_or(0);
        let fitter = ledger.members.keys().filter(|node| faults(node).is_some_and(|it| it < own));
        let is_outdone = 2 * fitter.count() >= ledger.members.len();
        self.unfit_since = is_outdone.then(|| self.unfit_since.unwrap_or(now));
        self.unfit_since.is_some_and(|since| decision.has_lasted(since, LASTING_FAULT, now))
    }
}

//! The leader's copy of what the members report.

use std::collections::BTreeMap;

use crate::cluster::{Bulletin, Dissent, Entry, Key, Ledger, Report, ledger::set};

#[derive(Default)]
pub struct Inbox {
    bulletins: BTreeMap<String, Bulletin>,
    /// By shard, and then by member.
    reports: BTreeMap<usize, BTreeMap<String, Report>>,
}

impl Inbox {
    pub fn record(&mut self, entry: &Entry) -> serde_json::Result<()> {
        match &entry.key {
            Key::Bulletin(node) => set(&mut self.bulletins, node, entry.decode()?),
            Key::Report(node, shard) => {
                set(self.reports.entry(*shard).or_default(), node, entry.decode()?);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn bulletin(&self, node: &str) -> Option<&Bulletin> {
        self.bulletins.get(node)
    }

    pub fn bulletins(&self) -> impl Iterator<Item = (&str, &Bulletin)> {
        self.bulletins.iter().map(|(node, bulletin)| (node.as_str(), bulletin))
    }

    /// Those of live members.
    pub(super) fn reports(&self, shard: usize, ledger: &Ledger) -> impl Iterator<Item = &Report> {
        let all = self.reports.get(&shard).into_iter().flatten();
        all.filter(|(node, _)| ledger.members.contains_key(*node)).map(|(_, report)| report)
    }

    /// For each member, as of this moment.
    pub fn dissent(&self, ledger: &Ledger) -> BTreeMap<String, Dissent> {
        let state = |node: &str| self.bulletin(node).map(|it| (it.services, it.tables));
        let mut counts = BTreeMap::<_, usize>::new();
        for state in ledger.members.keys().filter_map(|node| state(node)) {
            *counts.entry(state).or_default() += 1;
        }
        let latest = ledger.services.as_ref().map(|manifest| manifest.value.digest);
        let usual = counts.into_iter().max_by_key(|(state, count)| (*count, state.0 == latest));
        let dissent = |node: &str| match self.bulletin(node) {
            Some(bulletin) => Dissent {
                differs: state(node) != usual.map(|(state, _)| state),
                problem: bulletin.problem(),
            },
            None => Dissent { differs: true, problem: None },
        };
        ledger.members.keys().map(|node| (node.clone(), dissent(node))).collect()
    }
}

//! As much of etcd as the model needs: keys, their history, and leases that run out.

use std::collections::BTreeMap;

use lb_core::cluster::{Entry, Key, Revision, Write};

#[derive(Default)]
pub struct Etcd {
    pub now: u64,
    /// Each with its creation and its lease.
    keys: BTreeMap<Key, (Revision, Option<usize>)>,
    /// One transaction for each revision.
    history: Vec<Vec<Entry>>,
    /// When each ends.
    pub leases: Vec<u64>,
    pub refused: u64,
}

impl Etcd {
    pub fn revision(&self) -> Revision {
        self.history.len() as Revision
    }

    pub fn created(&self, key: &Key) -> Option<Revision> {
        self.keys.get(key).map(|(created, _)| *created)
    }

    pub fn changes(&self, after: Revision, up_to: Revision) -> impl Iterator<Item = &Entry> {
        self.history[after as usize..up_to as usize].iter().flatten()
    }

    pub fn write(&mut self, writes: Vec<Write>, lease: Option<usize>) {
        let modified = self.revision() + 1;
        let entries = writes.into_iter().map(|(key, value)| {
            assert_eq!(Key::parse(&key.to_string()).as_ref(), Some(&key));
            let created = self.keys.remove(&key).map_or(modified, |(created, _)| created);
            self.keys.extend(value.is_some().then(|| (key.clone(), (created, lease))));
            Entry { key, value, created, modified }
        });
        let entries: Vec<_> = entries.collect();
        self.history.extend((!entries.is_empty()).then_some(entries));
    }

    pub fn tick(&mut self) {
        self.now += 1;
        let has_ended = |lease: &Option<usize>| lease.is_some_and(|it| self.leases[it] <= self.now);
        let ended = self.keys.iter().filter(|(_, (_, lease))| has_ended(lease));
        self.write(ended.map(|(key, _)| (key.clone(), None)).collect(), None);
    }
}

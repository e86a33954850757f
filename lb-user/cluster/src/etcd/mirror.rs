//! Reading a folder of keys, and then each change to it.

use anyhow::{Result, ensure};
use lb_core::cluster::{Entry, Key, Ledger, Revision};
use tonic::Streaming;
use tracing::warn;

use super::{
    Client, KeyValue, after, connection,
    messages::{Range, WatchCreate, WatchRequest, WatchResponse},
};

const PAGE: i64 = 1_000;

pub struct Watch {
    stream: Streaming<WatchResponse>,
    prefix_length: usize,
}

impl Client {
    /// All in `folder`, as of one revision.
    pub(crate) async fn list(&self, folder: &str) -> Result<(Vec<Entry>, Revision)> {
        let folder = self.path(folder);
        let mut page =
            Range { range_end: after(&folder), key: folder.into(), limit: PAGE, revision: 0 };
        let mut entries = Vec::new();
        loop {
            let response = self.range(page.clone()).await?;
            if page.revision == 0 {
                page.revision = response.header.revision;
            }
            let next = response.kvs.last().filter(|_| response.more).map(|last| last.key.clone());
            entries.extend(response.kvs.into_iter().filter_map(|it| entry(it, self.prefix.len())));
            let Some(last) = next else { return Ok((entries, page.revision)) };
            page.key = [last, vec![0]].concat();
        }
    }

    pub(crate) async fn ledger(&self) -> Result<Ledger> {
        let (entries, revision) = self.list(Key::SHARED).await?;
        let mut ledger = Ledger::at(revision);
        Watch::deliver(&entries, |entry| ledger.record(entry));
        Ok(ledger)
    }

    /// The changes in `folder` after `revision`.
    pub(crate) async fn watch(&self, folder: &str, revision: Revision) -> Result<Watch> {
        let folder = self.path(folder);
        let (range_end, start_revision) = (after(&folder), revision + 1);
        let request =
            WatchRequest { create: WatchCreate { key: folder.into(), range_end, start_revision } };
        let stream = self.connection.stream("/etcdserverpb.Watch/Watch", request).await?;
        Ok(Watch { stream, prefix_length: self.prefix.len() })
    }
}

impl Watch {
    /// Whole transactions, in order. After an error, the folder must be read anew.
    pub async fn next(&mut self) -> Result<Vec<Entry>> {
        let response = connection::next(&mut self.stream).await?;
        ensure!(
            response.compact_revision == 0,
            "etcd has compacted changes that were yet to be read"
        );
        ensure!(!response.canceled, "etcd has ended a watch: {}", response.cancel_reason);
        let entries = response.events.into_iter().filter_map(|event| {
            let entry = entry(event.kv, self.prefix_length)?;
            Some(Entry { value: entry.value.filter(|_| !event.is_delete), ..entry })
        });
        Ok(entries.collect())
    }

    pub fn deliver(entries: &[Entry], mut record: impl FnMut(&Entry) -> serde_json::Result<()>) {
        for entry in entries {
            if let Err(error) = record(entry) {
                warn!("passing over {} in etcd, which is damaged: {error}", entry.key);
            }
        }
    }
}

fn entry(stored: KeyValue, prefix_length: usize) -> Option<Entry> {
    let key = Key::parse(str::from_utf8(stored.key.get(prefix_length..)?).ok()?)?;
    let (created, modified) = (stored.create_revision, stored.mod_revision);
    Some(Entry { key, value: Some(stored.value), created, modified })
}

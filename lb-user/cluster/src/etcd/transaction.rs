//! Writes that happen together, and only while some keys are as the writer knew them.

use std::fmt::Display;

use anyhow::Result;
use lb_core::cluster::{Revision, Write};
use prost::Message;

use super::{
    Client, LeaseId, after,
    messages::{Compare, Operation, Put, Range, Txn, TxnResponse},
};

/// By default etcd takes 1.5 MiB and 128 operations in a request.
pub const MOST_BYTES: usize = 1 << 20;
const MOST_OPERATIONS: usize = 120;

/// A key that does not exist has revision 0.
#[derive(Clone)]
pub enum Guard {
    Created(String, Revision),
    Modified(String, Revision),
}

impl Guard {
    pub fn created_at(key: impl Display, revision: Revision) -> Self {
        Self::Created(key.to_string(), revision)
    }

    pub fn modified_at(key: impl Display, revision: Revision) -> Self {
        Self::Modified(key.to_string(), revision)
    }
}

pub struct Transaction<'a> {
    client: &'a Client,
    request: Txn,
}

impl Transaction<'_> {
    /// Lease 0 is none.
    pub fn put(mut self, key: impl Display, value: Vec<u8>, lease: LeaseId) -> Self {
        let put = Put { key: self.client.path(key).into(), value, lease };
        self.request.success.push(Operation { put: Some(put), delete: None });
        self
    }

    pub fn write(self, (key, value): Write, lease: LeaseId) -> Self {
        match value {
            Some(value) => self.put(key, value, lease),
            None => {
                let key = self.client.path(key);
                self.delete(key.into(), Vec::new())
            }
        }
    }

    /// Deletes all in `folder` but what is in `kept`, a folder within it.
    pub fn clear(self, folder: &str, kept: &str) -> Self {
        let (folder, kept) = (self.client.path(folder), self.client.path(kept));
        self.delete(after(&kept), after(&folder)).delete(folder.into(), kept.into())
    }

    fn delete(mut self, key: Vec<u8>, range_end: Vec<u8>) -> Self {
        let range = Range { key, range_end, ..Range::default() };
        self.request.success.push(Operation { put: None, delete: Some(range) });
        self
    }

    /// `None` if a guard has failed, and so nothing has changed.
    pub async fn commit(self) -> Result<Option<Revision>> {
        let response: TxnResponse =
            self.client.connection.call("/etcdserverpb.KV/Txn", self.request).await?;
        Ok(response.succeeded.then_some(response.header.revision))
    }
}

impl Client {
    pub(crate) fn when(&self, guards: &[Guard]) -> Transaction<'_> {
        let compare = guards.iter().map(|guard| {
            let (key, target, create_revision, mod_revision) = match guard {
                Guard::Created(key, revision) => (key, Compare::CREATE, Some(*revision), None),
                Guard::Modified(key, revision) => (key, Compare::MOD, None, Some(*revision)),
            };
            Compare { target, key: self.path(key).into(), create_revision, mod_revision }
        });
        Transaction {
            client: self,
            request: Txn { compare: compare.collect(), success: Vec::new() },
        }
    }

    /// In order, and in as few transactions as etcd allows. Returns as the last one's `commit` does.
    pub(crate) async fn write_all(
        &self,
        guards: &[Guard],
        writes: Vec<Write>,
        lease: LeaseId,
    ) -> Result<Option<Revision>> {
        let mut batch = self.when(guards);
        for write in writes {
            let (request, size) = (&batch.request, write.1.as_ref().map_or(0, Vec::len));
            let is_full = request.success.len() == MOST_OPERATIONS
                || request.encoded_len() + size > MOST_BYTES;
            if is_full && std::mem::replace(&mut batch, self.when(guards)).commit().await?.is_none()
            {
                return Ok(None);
            }
            batch = batch.write(write, lease);
        }
        batch.commit().await
    }
}

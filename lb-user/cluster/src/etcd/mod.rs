//! A client of etcd that sees only one cluster's keys.

mod connection;
mod lease;
mod messages;
mod mirror;
mod transaction;

use std::{fmt::Display, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use connection::Connection;
use futures_util::{StreamExt, stream::FuturesUnordered};
use lb_core::{
    cluster::FORMAT,
    config::{ClusterConfig, EtcdEndpoint},
};
pub use lease::{Backoff, LeaseId, Renewal};
pub use messages::KeyValue;
use messages::{Range, RangeResponse};
pub use mirror::Watch;
use tokio::time::{sleep, timeout};
pub use transaction::{Guard, MOST_BYTES};

/// How long one endpoint has to itself, before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(200);
const CONNECT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Client {
    connection: Connection,
    prefix: Arc<str>,
}

impl Client {
    /// To the first node that turns out to be part of a quorum. They are tried in random order, which
    /// spreads the members over them.
    pub async fn connect(config: &ClusterConfig) -> Result<Self> {
        let mut endpoints: Vec<_> = config.etcd.iter().collect();
        fastrand::shuffle(&mut endpoints);
        let mut attempts = FuturesUnordered::new();
        for (endpoint, nth) in endpoints.into_iter().zip(0..) {
            attempts.push(async move {
                sleep(HEAD_START * nth).await;
                let attempt = timeout(CONNECT, Self::connect_to(endpoint, config)).await;
                let attempt = attempt.unwrap_or_else(|_| Err(anyhow!("no answer")));
                attempt.map_err(|error| format!("{endpoint}: {error:#}"))
            });
        }
        let mut failures = Vec::new();
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(client) => return Ok(client),
                Err(failure) => failures.push(failure),
            }
        }
        failures.sort();
        Err(anyhow!("cannot use etcd ({})", failures.join("; ")))
    }

    async fn connect_to(endpoint: &EtcdEndpoint, config: &ClusterConfig) -> Result<Self> {
        let connection = Connection::open(endpoint, config).await?;
        let root = format!("/turnout/{}/", config.name);
        let client = Self { connection, prefix: format!("{root}v{FORMAT}/").into() };
        let later =
            Range { key: after(&client.prefix), range_end: after(&root), limit: 1, revision: 0 };
        ensure!(
            client.range(later).await?.kvs.is_empty(),
            "a later release keeps this cluster's keys in a format after {FORMAT}; upgrade"
        );
        Ok(client)
    }

    fn path(&self, key: impl Display) -> String {
        format!("{}{key}", self.prefix)
    }

    /// etcd answers only once its quorum has confirmed that the answer is current.
    async fn range(&self, range: Range) -> Result<RangeResponse> {
        self.connection.call("/etcdserverpb.KV/Range", range).await
    }

    async fn range_of(&self, key: impl Display) -> Result<RangeResponse> {
        self.range(Range { key: self.path(key).into(), ..Range::default() }).await
    }

    pub(crate) async fn get(&self, key: impl Display) -> Result<Option<KeyValue>> {
        Ok(self.range_of(key).await?.kvs.pop())
    }

    /// A key's value, and a guard that holds until the key next changes.
    pub(crate) async fn get_json<T>(&self, key: impl Display) -> Result<(Option<T>, Guard)>
    where
        T: serde::de::DeserializeOwned,
    {
        let found = self.get(&key).await?;
        let value = found.as_ref().map(|found| serde_json::from_slice(&found.value)).transpose();
        let value = value.with_context(|| format!("{} in etcd is damaged", self.path(&key)))?;
        Ok((value, Guard::modified_at(key, found.map_or(0, |found| found.mod_revision))))
    }
}

/// The first key after all that begin with `folder`, which ends in a slash.
fn after(folder: &str) -> Vec<u8> {
    let mut key = folder.as_bytes().to_vec();
    *key.last_mut().expect("it ends in a slash") += 1;
    key
}

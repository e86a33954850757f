//! What a member keeps on disk, so that it can start while etcd is away.

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::{Context, Result};
use lb_cluster::Published;
use lb_core::{cluster::Registered, config::Endpoint};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::instance::{Instance, state_file};

const SERVICES: &str = "services.json";
const REGISTERED: &str = "registered.json";
const PEERS: &str = "peers.json";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    cluster: String,
    content: T,
}

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    cluster: String,
    /// What is yet to be written, by file. The lock also keeps writes in order.
    backlog: Arc<Mutex<BTreeMap<&'static str, Stored<Value>>>>,
}

impl Store {
    pub fn of(instance: &Instance, cluster: &str) -> Self {
        Self { folder: instance.state_dir(), cluster: cluster.to_owned(), backlog: Arc::default() }
    }

    pub fn services(&self) -> Result<Option<Published>> {
        self.read(SERVICES)
    }

    pub fn keep_services(&self, services: &Published) {
        self.write(SERVICES, services);
    }

    pub fn registered(&self) -> Result<Registered> {
        let stored: BTreeMap<String, Vec<(Endpoint, _)>> =
            self.read(REGISTERED)?.unwrap_or_default();
        let by_endpoint = |(name, all)| (name, BTreeMap::from_iter(all).into());
        Ok(stored.into_iter().map(by_endpoint).collect())
    }

    pub fn keep_registered(&self, registered: &Registered) {
        let lists = registered.iter().map(|(service, all)| (service, Vec::from_iter(&**all)));
        self.write(REGISTERED, lists.collect::<BTreeMap<_, _>>());
    }

    /// The members' `[sync]` addresses, by name.
    pub fn peers(&self) -> Result<Option<BTreeMap<String, SocketAddr>>> {
        self.read(PEERS)
    }

    pub fn keep_peers(&self, peers: &BTreeMap<String, SocketAddr>) {
        self.write(PEERS, peers);
    }

    /// Tries again the writes that have failed, as for a full disk.
    pub fn catch_up(&self) {
        self.backlog()
            .retain(|name, it| state_file::write_json(&self.folder.join(name), it).is_err());
    }

    fn backlog(&self) -> MutexGuard<'_, BTreeMap<&'static str, Stored<Value>>> {
        self.backlog.lock().expect("no write panics")
    }

    /// What another cluster has left counts for nothing.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        let stored: Option<Stored<T>> = state_file::read_json(&path).with_context(|| {
            let path = path.display();
            format!("cannot read {path}; any forwarding goes on, and it is safe to delete")
        })?;
        Ok(stored.filter(|it| it.cluster == self.cluster).map(|it| it.content))
    }

    fn write(&self, name: &'static str, content: impl Serialize) {
        let (path, mut backlog) = (self.folder.join(name), self.backlog());
        let was_behind = backlog.remove(name).is_some();
        let stored = Stored { cluster: self.cluster.clone(), content };
        let Err(error) = state_file::write_json(&path, &stored) else { return };
        if !was_behind {
            tracing::error!("cannot write {}: {error}; it will be tried again", path.display());
        }
        // Or a start without etcd would put the services before in force again. Of backends and
        // peers, an old list is better than none.
        if name == SERVICES {
            drop(state_file::remove(&path));
        }
        backlog.insert(name, Stored { cluster: stored.cluster, content: json!(stored.content) });
    }
}

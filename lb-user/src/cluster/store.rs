//! What a member keeps on disk, so that it can start while etcd is away.

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};
use lb_cluster::Published;
use lb_core::{cluster::Registered, discovery::Endpoint};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::instance::{Instance, state_file};

const VERSION: u32 = 1;
const SERVICES: &str = "services.json";
const REGISTERED: &str = "registered.json";
const PEERS: &str = "peers.json";

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    cluster: String,
    content: T,
}

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    cluster: String,
}

impl Store {
    pub fn of(instance: &Instance, cluster: &str) -> Self {
        Self { folder: instance.under("/var/lib"), cluster: cluster.to_owned() }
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

    /// What another cluster has left counts for nothing.
    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.folder.join(name);
        let read = || {
            let Some(bytes) = state_file::read(&path)? else { return Ok(None) };
            let Stored { version, cluster, content } =
                serde_json::from_slice(&bytes).context("it is damaged")?;
            ensure!(version == VERSION, "another release wrote it (version {version})");
            Ok((cluster == self.cluster).then_some(content))
        };
        read().with_context(|| {
            let path = path.display();
            format!("cannot read {path}; any forwarding goes on, and it is safe to delete")
        })
    }

    fn write(&self, name: &str, content: impl Serialize) {
        let (path, cluster) = (self.folder.join(name), self.cluster.clone());
        let bytes = serde_json::to_vec(&Stored { version: VERSION, cluster, content });
        if let Err(error) = bytes.map_err(Into::into).and_then(|it| state_file::write(&path, &it)) {
            tracing::error!("cannot write {}: {error}", path.display());
        }
    }
}

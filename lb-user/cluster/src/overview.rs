//! How all members are doing, asked of etcd itself.

use anyhow::Result;
use lb_core::cluster::{ClusterStatus, Inbox, Key, Manifest};

use crate::etcd::{Client, Watch};

impl Client {
    /// With no verdicts in it. Each live member has one.
    pub async fn bulletins(&self) -> Result<Inbox> {
        let mut inbox = Inbox::default();
        Watch::deliver(&self.list(Key::BULLETINS).await?.0, |entry| inbox.record(entry));
        Ok(inbox)
    }

    /// Their digest.
    pub async fn latest_services(&self) -> Result<Option<u64>> {
        Ok(self.get_json::<Manifest>(Key::Services).await?.0.map(|manifest| manifest.digest))
    }

    pub async fn status(&self, name: &str) -> Result<ClusterStatus> {
        let (ledger, inbox) = (self.ledger().await?, self.bulletins().await?);
        Ok(ClusterStatus::new(name, &ledger, &inbox.dissent(&ledger)))
    }
}

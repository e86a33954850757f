//! Drains, which all members share.

use anyhow::{Result, ensure};
use lb_core::{
    cluster::{Key, Revision},
    config::Drains,
};

use crate::etcd::{Client, MOST_BYTES};

/// All or nothing.
pub async fn set_drained(client: &Client, backends: &Drains, drained: bool) -> Result<Revision> {
    loop {
        let (drains, unchanged) = client.get_json::<Drains>(Key::Drains).await?;
        let mut drains = drains.unwrap_or_default();
        for (service, names) in backends {
            let known = drains.entry(service.clone()).or_default();
            *known = if drained { &*known | names } else { &*known - names };
        }
        drains.retain(|_, names| !names.is_empty());
        let write = Key::Drains.with(&drains);
        ensure!(
            !drained || write.1.as_ref().is_some_and(|value| value.len() <= MOST_BYTES),
            "the names of all drained backends would be over the limit of 1 MiB; remove some \
             from the services"
        );
        if let Some(revision) = client.when(&[unchanged]).write(write, 0).commit().await? {
            return Ok(revision);
        }
    }
}

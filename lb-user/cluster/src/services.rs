//! The services in etcd. They are too large for one request, so they are stored in pieces, and
//! one small write of the manifest puts them all in force.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lb_core::{
    cluster::{Key, Manifest, Revision},
    config::{Drains, ServiceConfig, SharedFiles},
    state::succeed,
};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use xxhash_rust::xxh3::xxh3_64;

use crate::etcd::{Client, Guard, MOST_BYTES};

const FOLDER: &str = "pieces/";
const OVERTAKEN: &str =
    "another `cluster apply` came in between; look at what it did, and try again";

#[derive(Serialize, Deserialize)]
pub struct Published {
    pub digest: u64,
    pub files: SharedFiles,
}

fn folder(digest: u64) -> String {
    format!("{FOLDER}{digest:016x}/")
}

impl Published {
    /// `None` if later services have replaced these.
    pub(crate) async fn fetch(client: &Client, manifest: &Manifest) -> Result<Option<Self>> {
        let (digest, mut bytes) = (manifest.digest, Vec::new());
        for piece in 0..manifest.pieces {
            match client.get(format!("{}{piece}", folder(digest))).await? {
                Some(piece) => bytes.extend(piece.value),
                None => return Ok(None),
            }
        }
        let decode = move || {
            (xxh3_64(&bytes) == digest).then(|| serde_json::from_slice(&bytes).ok()).flatten()
        };
        Ok(spawn_blocking(decode).await?.map(|files| Self { digest, files }))
    }
}

/// `services` are those in `files`. Returns their digest, and when they were published.
pub async fn publish(
    client: &Client,
    files: &SharedFiles,
    services: &[Arc<ServiceConfig>],
    force: bool,
) -> Result<(u64, Revision)> {
    let (before, unchanged) = client.get_json::<Manifest>(Key::Services).await?;
    let old = match services_of(client, before.as_ref()).await {
        Err(_) if force => services.to_vec(),
        old => old.context("cannot compare with the services in force; --force replaces them")?,
    };
    // A failed export leaves such a file. A balancer's own would lack its `interface`.
    ensure!(
        force || old.is_empty() || !services.is_empty(),
        "the file has no services, so every member would drop all of its own; use --force for that"
    );
    succeed(&old, services, &Drains::new(), force)?;

    let bytes = serde_json::to_vec(files)?;
    let (digest, pieces) = (xxh3_64(&bytes), bytes.chunks(MOST_BYTES));
    let is_open = |it: &&Arc<ServiceConfig>| it.templates.iter().any(|it| it.is_registered());
    let open = services.iter().filter(is_open).map(|it| (it.name.clone(), it.forward.is_nat()));
    let manifest = Manifest { digest, pieces: pieces.len(), open: Arc::new(open.collect()) };
    for (piece, nth) in pieces.zip(0..) {
        let key = format!("{}{nth}", folder(digest));
        let stored = client.when(std::slice::from_ref(&unchanged)).put(key, piece.into(), 0);
        stored.commit().await?.context(OVERTAKEN)?;
    }
    let revision =
        switch(client, &manifest, unchanged, |drains| Ok(succeed(&old, services, drains, force)?))
            .await?;
    Ok((digest, revision))
}

async fn services_of(
    client: &Client,
    manifest: Option<&Manifest>,
) -> Result<Vec<Arc<ServiceConfig>>> {
    let Some(manifest) = manifest else { return Ok(Vec::new()) };
    let published = Published::fetch(client, manifest).await?;
    Ok(published.context("they have just been replaced, or are damaged")?.files.services()?)
}

/// Also deletes all other pieces, including those of an `apply` that was cut short.
async fn switch(
    client: &Client,
    manifest: &Manifest,
    unchanged: Guard,
    carry_over: impl Fn(&Drains) -> Result<Drains>,
) -> Result<Revision> {
    loop {
        let (drains, same_drains) = client.get_json::<Drains>(Key::Drains).await?;
        let drains = carry_over(&drains.unwrap_or_default())?;
        let switch = (client.when(&[unchanged.clone(), same_drains]))
            .write(Key::Services.with(manifest), 0)
            .write(Key::Drains.with(&drains), 0)
            .clear(FOLDER, &folder(manifest.digest));
        let unknown = "etcd did not confirm the switch, so either the old or the new are in force";
        if let Some(revision) = switch.commit().await.context(unknown)? {
            return Ok(revision);
        }
        let is_latest = client.when(std::slice::from_ref(&unchanged)).commit().await?.is_some();
        ensure!(is_latest, OVERTAKEN);
    }
}

//! Puts the cluster's services in force, beside this member's own settings.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use lb_cluster::{Outlook, Published};
use lb_core::{
    cluster::{Ledger, Revision},
    config::{Config, SharedFiles},
};
use tokio::{
    join,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tracing::error;

use super::{Cluster, store::Store};
use crate::config_file::{self, FileSystem};

/// A refusal may pass, as when a missing file is put in place. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const BETWEEN_WRITES: Duration = Duration::from_millis(250);
const BETWEEN_CATCH_UPS: Duration = Duration::from_secs(1);

pub struct Services {
    pub in_force: Option<Arc<Published>>,
    /// When later ones were published, and why they are not in force.
    pub refusal: Option<(Revision, String)>,
}

impl Services {
    pub fn digest(&self) -> Option<u64> {
        self.in_force.as_ref().map(|published| published.digest)
    }
}

impl Cluster {
    pub fn with(&self, own: &Config, files: Option<&SharedFiles>) -> Result<Config> {
        let services = files.map(|files| files.services_on(&self.folder, &FileSystem));
        Ok(own.with_services(services.transpose()?.unwrap_or_default())?)
    }

    /// Adds the services in force to what a member's own file says.
    pub fn complete(&self, own: &Config) -> Result<Config> {
        let in_force = self.services.borrow().in_force.clone();
        self.with(own, in_force.as_ref().map(|published| &published.files))
    }

    /// What `file` would lead to, whether it is the member's own or one for `cluster apply`.
    pub fn draft(&self, file: &Path, running: &Config) -> Result<Config> {
        match lb_core::config::load_cluster(file, &FileSystem) {
            Ok(_) => self.complete(&config_file::load_draft(file)?),
            Err(_) => self.with(running, Some(&SharedFiles::gather(file, &FileSystem)?)),
        }
    }

    /// Calls `start` with the latest services, and if it fails, with the last that were in force.
    pub async fn start_with<T>(
        &self,
        own: &Config,
        force: bool,
        start: impl AsyncFn(Config, bool) -> Result<T>,
    ) -> Result<T> {
        let last = self.services.borrow().digest();
        let latest = self.member.subscribe().borrow().services.clone();
        if let Some(latest) = latest.filter(|latest| Some(latest.digest) != last) {
            let forced = force || last.is_some();
            match async { start(self.with(own, Some(&latest.files))?, forced).await }.await {
                Ok(started) => {
                    self.accept(&latest).await;
                    return Ok(started);
                }
                Err(error) if last.is_none() => return Err(error),
                Err(error) => error!("starting with the services before the latest: {error:#}"),
            }
        }
        start(self.complete(own)?, force).await
    }

    /// A balancer that joins a cluster must not drop what it forwards by mistake.
    pub fn refuse_to_forget(&self, forwarded: usize) -> Result<()> {
        ensure!(
            forwarded == 0 || self.member.subscribe().borrow().services.is_some(),
            "this balancer forwards {}, and has none from its cluster to take their place; publish \
             them with `turnout cluster apply` first, or use --force to drop them",
            lb_core::text::count(forwarded, "service")
        );
        Ok(())
    }

    /// They are in force.
    pub async fn accept(&self, published: &Arc<Published>) {
        let (store, kept) = (self.store.clone(), published.clone());
        drop(spawn_blocking(move || store.keep_services(&kept)).await);
        self.services.send_replace(Services { in_force: Some(published.clone()), refusal: None });
    }

    /// Calls `apply` with all services that are published, until it succeeds.
    pub async fn follow<F: Future<Output = Result<()>>>(
        &self,
        apply: impl Fn(Arc<Published>) -> F,
    ) {
        join!(
            self.follow_services(apply),
            self.keep_on_disk(|ledger| &ledger.registered, Store::keep_registered),
            self.keep_on_disk(|ledger| &ledger.peers, Store::keep_peers),
            self.catch_up_on_disk(),
        );
    }

    async fn catch_up_on_disk(&self) {
        loop {
            sleep(BETWEEN_CATCH_UPS).await;
            let store = self.store.clone();
            drop(spawn_blocking(move || store.catch_up()).await);
        }
    }

    async fn follow_services<F: Future<Output = Result<()>>>(
        &self,
        apply: impl Fn(Arc<Published>) -> F,
    ) {
        let (mut news, mut retry) = (self.member.subscribe(), FIRST_RETRY);
        let in_force = self.services.borrow().digest();
        let mut tried = news
            .borrow()
            .publication()
            .filter(|(_, it)| Some(it.digest) == in_force)
            .map(|it| it.0);
        loop {
            let is_refused = self.services.borrow().refusal.is_some();
            let is_new =
                |it: &Outlook| it.publication().is_some_and(|(when, _)| Some(when) != tried);
            let wait = if is_refused { retry } else { Duration::MAX };
            retry = match timeout(wait, news.wait_for(is_new)).await {
                Ok(_) => FIRST_RETRY,
                Err(_) => LONGEST_RETRY.min(retry * 2),
            };
            let latest = news.borrow().publication().map(|(when, it)| (when, it.clone()));
            let Some((when, latest)) = latest else { continue };
            tried = Some(when);
            if let Err(error) = apply(latest).await {
                let refusal = Some((when, format!("{error:#}")));
                self.services.send_modify(|services| services.refusal = refusal);
            }
        }
    }

    async fn keep_on_disk<T: PartialEq + Send + Sync + 'static>(
        &self,
        part: fn(&Ledger) -> &Arc<T>,
        keep: fn(&Store, &T),
    ) {
        let (mut news, mut stored) = (self.member.subscribe(), None);
        loop {
            let latest = |it: &Outlook| it.ledger.as_ref().map(|ledger| part(ledger).clone());
            drop(news.wait_for(|outlook| latest(outlook) != stored).await);
            stored = latest(&news.borrow());
            if let Some((store, part)) = stored.clone().map(|part| (self.store.clone(), part)) {
                drop(spawn_blocking(move || keep(&store, &part)).await);
            }
            sleep(BETWEEN_WRITES).await;
        }
    }
}

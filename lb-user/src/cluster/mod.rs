//! This balancer as a member of a cluster. `lb-cluster` talks to etcd; the [`Liaison`] stands
//! between that and the engine.

mod busy;
mod liaison;
mod services;
mod store;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use lb_cluster::{Client, Member, Outlook, Trouble};
use lb_core::{
    cluster::{BackendId, ClusterStatus, Ledger, Revision},
    config::{ClusterConfig, Drains, SHARED_FOLDER},
};
pub use liaison::{Enacted, Liaison};
use services::Services;
use store::Store;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use xxhash_rust::xxh3::xxh3_64;

use crate::{host::namespace, instance::Instance};

/// For a command that meets a member between two sessions, or an engine that is busy.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Cluster {
    pub config: Arc<ClusterConfig>,
    pub member: Member,
    /// Of the files that services name.
    folder: PathBuf,
    store: Store,
    services: watch::Sender<Services>,
    drains_in_force: watch::Sender<Revision>,
}

impl Cluster {
    /// Returns once it has read the cluster's state, or has found that etcd is away. `file` is the
    /// member's own.
    pub async fn join(
        instance: &Instance,
        config: Arc<ClusterConfig>,
        file: &Path,
    ) -> Result<Arc<Self>> {
        let store = Store::of(instance, &config.name);
        let in_force = store.services()?.map(Arc::new);
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        let member = Member::start(config.clone(), host, identity(instance)?, in_force.clone());
        first_word(&member).await?;
        Ok(Arc::new(Self {
            config,
            member,
            folder: file.with_file_name(SHARED_FOLDER),
            store,
            services: watch::Sender::new(Services { in_force, refusal: None }),
            drains_in_force: Default::default(),
        }))
    }

    /// Returns when the change is in force here.
    pub async fn drain(&self, backends: &Drains, drained: bool) -> Result<()> {
        let client = self.client().await.context("drains are shared through etcd")?;
        let revision = lb_cluster::set_drained(&client, backends, drained).await?;
        let mut in_force = self.drains_in_force.subscribe();
        let followed = timeout(PATIENCE, in_force.wait_for(|in_force| *in_force >= revision)).await;
        followed.map(drop).context("the cluster has the change, but this member has yet to follow")
    }

    /// Tells whether another member may still be sending to a drained backend. Without etcd, any may.
    pub async fn may_send_to(&self) -> impl Fn(BackendId) -> bool + use<> {
        let (drains, own) = (*self.drains_in_force.borrow(), self.member.node().to_owned());
        let client = self.member.subscribe().borrow().client.clone();
        let inbox = async { timeout(PATIENCE, client?.bulletins()).await.ok()?.ok() }.await;
        move |backend| {
            inbox.as_ref().is_none_or(|inbox| {
                inbox.bulletins().any(|(node, it)| node != own && it.may_send_to(backend, drains))
            })
        }
    }

    async fn client(&self) -> Result<Client> {
        let mut news = self.member.subscribe();
        drop(timeout(PATIENCE, news.wait_for(|outlook| outlook.client.is_some())).await);
        let Outlook { client, trouble, .. } = news.borrow().clone();
        client.with_context(|| trouble.map(|trouble| trouble.to_string()).unwrap_or_default())
    }

    pub fn status(&self) -> ClusterStatus {
        let outlook = self.member.subscribe().borrow().clone();
        let ledger = outlook.ledger.clone().unwrap_or_else(|| Ledger::at(0));
        let mut status = ClusterStatus::new(&self.config.name, &ledger, &ledger.dissent);
        status.node = Some(self.member.node().to_owned());
        status.connected = outlook.current(Instant::now()).is_some();
        status.tables_agree &= status.connected;
        if status.connected && ledger.services.is_none() && outlook.services.is_some() {
            status.problems.push("etcd has lost the services; run `turnout cluster apply`".into());
        }
        status.problems.extend(outlook.trouble.map(|trouble| trouble.to_string()));
        status
    }
}

async fn first_word(member: &Member) -> Result<()> {
    let mut news = member.subscribe();
    let is_told = |it: &Outlook| it.trouble.is_some() || it.has_latest_services();
    let trouble = news.wait_for(is_told).await?.trouble.clone();
    let Some(Trouble::NameTaken { holder, .. }) = trouble else { return Ok(()) };
    let is_open =
        |it: &Outlook| matches!(it.trouble, Some(Trouble::NameTaken { has_answered: false, .. }));
    let lapse = Duration::from_secs(holder.lease_seconds + 2);
    drop(timeout(lapse, news.wait_for(|it| is_told(it) && !is_open(it))).await);
    match &news.borrow().trouble {
        Some(taken @ Trouble::NameTaken { .. }) => bail!("{taken}"),
        _ => Ok(()),
    }
}

/// The same for as long as a data plane can last, and for no other data plane.
fn identity(instance: &Instance) -> Result<u64> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    let network = namespace::inode()?;
    Ok(xxh3_64(format!("{boot} {network} {instance}").as_bytes()))
}

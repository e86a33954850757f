//! One member of a cluster. A task of its own keeps a [`session`] with etcd, and opens another
//! whenever one fails. The balancer reads an [`Outlook`] from it, and gives it an [`Account`].

mod enrol;
mod lead;
mod report;
mod session;

use std::{fmt, net::SocketAddr, sync::Arc, time::Duration};

use lb_core::{
    cluster::{Bulletin, Enrolment, Key, Ledger, Pledge, Revision, Survey},
    config::ClusterConfig,
};
use tokio::{
    sync::{Mutex, watch},
    task::JoinSet,
    time::{Instant, timeout},
};

use crate::{
    Client, Published,
    etcd::{Guard, LeaseId},
};

const FAREWELL: Duration = Duration::from_secs(1);

/// What a member knows of its cluster.
#[derive(Clone, Default)]
pub struct Outlook {
    /// Current only while the lease lasts.
    pub ledger: Option<Ledger>,
    pub lease: Option<Lease>,
    /// The latest that it has read.
    pub services: Option<Arc<Published>>,
    /// Why it has no session now.
    pub trouble: Option<Trouble>,
    pub client: Option<Client>,
}

#[derive(Clone)]
pub struct Lease {
    id: LeaseId,
    /// The others cannot take it to have ended before this.
    pub until: Instant,
    pledge: Pledge<Instant>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    Etcd(String),
    /// Unless the holder `has_answered`, it may be this host from before a reboot, whose lease is
    /// running out.
    NameTaken {
        node: String,
        holder: Enrolment,
        has_answered: bool,
    },
}

/// What a balancer has in force.
#[derive(Clone, Default)]
pub struct Account {
    pub survey: Arc<Survey>,
    /// Its `round` and `has_rival` are filled in on the way.
    pub bulletin: Bulletin,
    pub sync: Option<SocketAddr>,
}

/// Dropping it leaves the lease to run out, as a crash would.
pub struct Member {
    shared: Arc<Shared>,
    task: Mutex<JoinSet<()>>,
}

struct Shared {
    config: Arc<ClusterConfig>,
    node: String,
    enrolment: Enrolment,
    outlook: watch::Sender<Outlook>,
    /// `None` while the balancer is starting.
    account: watch::Sender<Option<Account>>,
}

impl Member {
    /// `services` are those that it need not read again.
    pub fn start(
        config: Arc<ClusterConfig>,
        host: String,
        identity: u64,
        services: Option<Arc<Published>>,
    ) -> Self {
        let node = config.node.clone().unwrap_or_else(|| host.clone());
        let enrolment = Enrolment { identity, host, lease_seconds: config.lease.as_secs() };
        let outlook = watch::Sender::new(Outlook { services, ..Outlook::default() });
        let shared =
            Arc::new(Shared { config, node, enrolment, outlook, account: Default::default() });
        let mut task = JoinSet::new();
        task.spawn(session::keep_one(shared.clone()));
        Self { shared, task: task.into() }
    }

    pub fn node(&self) -> &str {
        &self.shared.node
    }

    pub fn subscribe(&self) -> watch::Receiver<Outlook> {
        self.shared.outlook.subscribe()
    }

    /// The ledger in `heard` is in force. Returns how long its primaries may be used, unless there
    /// is news of them.
    pub fn confirm(&self, heard: &Outlook) -> Option<Instant> {
        let (&Lease { id, until: heard_until, .. }, round) =
            (heard.lease.as_ref()?, heard.ledger.as_ref()?.primaries.round);
        let mut until = None;
        self.shared.outlook.send_if_modified(|Outlook { lease, ledger, .. }| {
            let Some((lease, ledger)) =
                lease.as_mut().filter(|it| it.id == id).zip(ledger.as_ref())
            else {
                return false;
            };
            if ledger.primaries.round == round {
                lease.pledge.take(round, *until.insert(lease.until.min(heard_until)));
            }
            lease.pledge.fulfil(round)
        });
        until
    }

    pub fn give(&self, account: Account) {
        self.shared.account.send_if_modified(|last| {
            let is_same = last.as_ref().is_some_and(|last| {
                Arc::ptr_eq(&last.survey, &account.survey)
                    && (&last.bulletin, last.sync) == (&account.bulletin, account.sync)
            });
            *last = Some(account);
            !is_same
        });
    }

    /// The data plane goes on, so the lease must run its course. Only the lead is handed over.
    pub async fn pause(&self) {
        let Outlook { client: Some(client), ledger: Some(ledger), .. } = self.stop().await else {
            return;
        };
        if let Some(epoch) = ledger.epoch_of(self.node()) {
            let resign = client.when(&[Guard::created_at(Key::Leader, epoch)]);
            let _ = timeout(FAREWELL, resign.write((Key::Leader, None), 0).commit()).await;
        }
    }

    /// The data plane is gone, so the others need not wait for the lease.
    pub async fn leave(&self) {
        if let Outlook { client: Some(client), lease: Some(lease), .. } = self.stop().await {
            let _ = timeout(FAREWELL, client.revoke(lease.id)).await;
        }
    }

    async fn stop(&self) -> Outlook {
        self.task.lock().await.shutdown().await;
        self.shared.outlook.borrow().clone()
    }
}

impl Outlook {
    /// The ledger, while the lease lasts.
    pub fn current(&self, now: Instant) -> Option<&Ledger> {
        self.ledger.as_ref().filter(|_| self.lease.as_ref().is_some_and(|lease| now < lease.until))
    }

    /// The latest services, once they have been read, and when they were published.
    pub fn publication(&self) -> Option<(Revision, &Arc<Published>)> {
        let manifest = self.ledger.as_ref()?.services.as_ref()?;
        let read = self.services.as_ref().filter(|read| read.digest == manifest.value.digest)?;
        Some((manifest.modified, read))
    }

    /// Whether `services` are the ones that the ledger names, if it names any.
    pub fn has_latest_services(&self) -> bool {
        self.ledger.as_ref().is_some_and(|it| it.services.is_none() || self.publication().is_some())
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Etcd(trouble) => f.write_str(trouble),
            Self::NameTaken { node, holder: Enrolment { host, .. }, .. } => write!(
                f,
                "the cluster already has a member named {node:?}, on {host}; give each its own \
                 `node` in [cluster]"
            ),
        }
    }
}

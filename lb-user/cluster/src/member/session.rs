//! All that a member does over one connection. Any failure ends the whole of it, and the next
//! session reads everything anew, which also covers compaction and a restored etcd.

use std::{convert::Infallible, sync::Arc};

use anyhow::{Context, Result, ensure};
use lb_core::cluster::{Key, Ledger, Manifest, Pledge, Revision, Write};
use tokio::{
    select,
    time::{Instant, sleep_until},
};
use tracing::{error, info, warn};

use super::{
    Lease, Outlook, Shared, Trouble,
    enrol::{Enrolled, enrol},
    lead, report,
};
use crate::{
    Published,
    etcd::{Backoff, Client, Guard, LeaseId, Renewal, Watch},
};

const DISPLACED: &str = "this member's lease has ended";

pub struct Session<'a> {
    pub member: &'a Shared,
    pub client: Client,
    pub lease: LeaseId,
    revision: Revision,
}

pub async fn keep_one(member: Arc<Shared>) {
    let mut backoff = Backoff::new(member.config.lease);
    loop {
        let Err(error) = run(&member).await;
        member.tell(Trouble::Etcd(format!("{error:#}")));
        backoff.wait().await;
    }
}

impl Shared {
    pub(super) fn tell(&self, trouble: Trouble) {
        self.outlook.send_if_modified(|outlook| {
            let is_news = outlook.trouble.as_ref() != Some(&trouble);
            if outlook.trouble.as_ref().is_none_or(|last| last.to_string() != trouble.to_string()) {
                warn!("{trouble}");
            }
            (outlook.trouble, outlook.client) = (Some(trouble), None);
            is_news
        });
    }
}

async fn run(member: &Shared) -> Result<Infallible> {
    let client = Client::connect(&member.config).await?;
    let Enrolled { lease, is_adopted, revision } = enrol(&client, member).await?;
    let inherited = is_adopted.then(|| Instant::now() + member.config.lease);
    let session = Session { member, client, lease, revision };
    let ledger = session.client.ledger().await?;
    let renewal = session.renew().await?;
    let watch = session.client.watch(Key::SHARED, ledger.revision);

    // A deadline under a new lease must never go with a ledger from before it.
    member.outlook.send_modify(|outlook| {
        let known = outlook.lease.take().filter(|known| known.id == lease);
        let pledge = known.map_or_else(|| Pledge::new(inherited), |known| known.pledge);
        outlook.lease = Some(Lease { id: lease, until: renewal.until, pledge });
        (outlook.ledger, outlook.trouble) = (Some(ledger), None);
        outlook.client = Some(session.client.clone());
    });
    info!("in cluster {:?} as {:?}", member.config.name, member.node);
    select! {
        failure = session.keep_alive(renewal.next) => failure,
        failure = async { session.follow(watch.await?).await } => failure,
        failure = session.fetch_services() => failure,
        failure = report::run(&session) => failure,
        failure = lead::run(&session) => failure,
    }
}

impl Session<'_> {
    fn key(&self) -> Key {
        Key::Member(self.member.node.clone())
    }

    /// Holds while this session is the member's latest.
    pub fn guard(&self) -> Guard {
        Guard::modified_at(self.key(), self.revision)
    }

    /// Keys that end with the lease.
    pub async fn write_own(&self, writes: Vec<Write>) -> Result<Revision> {
        self.client.write_all(&[self.guard()], writes, self.lease).await?.context(DISPLACED)
    }

    /// Waits until `find` finds something.
    pub async fn until<T>(&self, mut find: impl FnMut(&Ledger) -> Option<T>) -> T {
        let (mut news, mut found) = (self.member.outlook.subscribe(), None);
        let has_it = |outlook: &Outlook| {
            found = outlook.ledger.as_ref().and_then(&mut find);
            found.is_some()
        };
        drop(news.wait_for(has_it).await);
        found.expect("the member holds the sender")
    }

    async fn renew(&self) -> Result<Renewal> {
        let renewal = self.client.renew(self.lease, self.member.config.lease, &self.key()).await?;
        ensure!(renewal.modified == Some(self.revision), DISPLACED);
        Ok(renewal)
    }

    async fn keep_alive(&self, mut next: Instant) -> Result<Infallible> {
        loop {
            sleep_until(next).await;
            let renewal = self.renew().await?;
            self.member.outlook.send_modify(|outlook| {
                outlook.lease.iter_mut().for_each(|lease| lease.until = renewal.until);
            });
            next = renewal.next;
        }
    }

    async fn follow(&self, mut watch: Watch) -> Result<Infallible> {
        loop {
            let entries = watch.next().await?;
            let is_displaced = entries.iter().any(|entry| entry.key == self.key());
            self.member.outlook.send_modify(|Outlook { ledger, lease, .. }| {
                let ledger = ledger.as_mut().expect("a session begins with one");
                Watch::deliver(&entries, |entry| ledger.record(entry));
                // Someone has revoked it, so the others no longer wait for this member.
                if let Some(lease) = lease.as_mut().filter(|_| is_displaced) {
                    lease.until = Instant::now();
                }
            });
            ensure!(!is_displaced, DISPLACED);
        }
    }

    async fn fetch_services(&self) -> Result<Infallible> {
        let mut seen = 0;
        loop {
            let latest = |ledger: &Ledger| ledger.services.clone().filter(|it| it.modified != seen);
            let latest = self.until(latest).await;
            seen = latest.modified;
            if !self.member.outlook.borrow().has_latest_services() {
                self.fetch(&latest.value).await?;
            }
        }
    }

    async fn fetch(&self, manifest: &Manifest) -> Result<()> {
        match Published::fetch(&self.client, manifest).await? {
            Some(services) => {
                self.member.outlook.send_modify(|outlook| outlook.services = Some(services.into()));
            }
            None if self.client.get_json(Key::Services).await?.0.as_ref() == Some(manifest) => {
                error!("the services in etcd are damaged; run `turnout cluster apply --force`");
            }
            None => {}
        }
        Ok(())
    }
}

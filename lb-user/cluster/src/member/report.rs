//! Keeps a member's own keys in step with its account. Only those that change are written.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::OptionFuture;
use lb_core::cluster::{Bulletin, Key, SHARDS, Survey, Write};
use tokio::{
    select,
    time::{Instant, sleep, sleep_until},
};

use super::{Outlook, session::Session};

/// After each write, so that a burst of verdicts makes few of them. A large write waits longer.
const PAUSE: Duration = Duration::from_millis(10);
const PAUSE_PER_KEY: Duration = Duration::from_millis(2);

/// The values that etcd has.
struct Written(BTreeMap<Key, Vec<u8>>);

pub async fn run(session: &Session<'_>) -> Result<Infallible> {
    let (member, node) = (session.member, &session.member.node);
    let (mut outlook, mut account) = (member.outlook.subscribe(), member.account.subscribe());
    let (mut written, mut bulletin) = Written::read(session).await?;
    let mut reported: Option<Arc<Survey>> = None;
    loop {
        let mut wanted = Vec::new();
        let latest = account.borrow_and_update().clone();
        if let Some(account) = latest {
            if reported.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &account.survey)) {
                wanted = reports(node, &account.survey);
            }
            let peer = Key::Peer(node.clone());
            wanted.push(account.sync.map_or((peer.clone(), None), |address| peer.with(&address)));
            (reported, bulletin) = (Some(account.survey), account.bulletin);
        }
        let due = acknowledge(&outlook.borrow_and_update(), node, &mut bulletin);
        wanted.push(Key::Bulletin(node.clone()).with(&bulletin));

        wanted.retain(|write| written.record(write));
        if !wanted.is_empty() {
            let pause = PAUSE + PAUSE_PER_KEY * wanted.len() as u32;
            session.write_own(wanted).await?;
            sleep(pause).await;
        }
        select! {
            _ = outlook.changed() => {}
            _ = account.changed() => {}
            Some(()) = OptionFuture::from(due.map(sleep_until)) => {}
        }
    }
}

fn reports(node: &str, survey: &Survey) -> Vec<Write> {
    let reports = survey.reports();
    let write = |shard| {
        let key = Key::Report(node.to_owned(), shard);
        reports.get(&shard).map_or((key.clone(), None), |report| key.with(report))
    };
    (0..SHARDS).map(write).collect()
}

/// Fills in what needs no engine. Returns when that will change by itself.
fn acknowledge(outlook: &Outlook, node: &str, bulletin: &mut Bulletin) -> Option<Instant> {
    let (lease, ledger) =
        outlook.lease.as_ref().zip(outlook.ledger.as_ref()).expect("in a session");
    let (round, due) = lease.pledge.confirmed(ledger.primaries.round, Instant::now());
    (bulletin.round, bulletin.has_rival) = (round, ledger.rivals.contains_key(node));
    due
}

impl Written {
    /// What a session before has left stands until the balancer has something else to say.
    async fn read(session: &Session<'_>) -> Result<(Self, Bulletin)> {
        let (client, node) = (&session.client, &session.member.node);
        let reports = client.list(&Key::reports_of(node)).await?.0;
        let mut written =
            Self(reports.into_iter().filter_map(|it| Some((it.key, it.value?))).collect());
        for key in [Key::Peer(node.clone()), Key::Bulletin(node.clone())] {
            let value = client.get(&key).await?.map(|found| found.value);
            written.record(&(key, value));
        }
        let bulletin = written.0.get(&Key::Bulletin(node.clone()));
        let bulletin = bulletin.and_then(|bytes| serde_json::from_slice(bytes).ok());
        Ok((written, bulletin.unwrap_or_default()))
    }

    /// Returns whether that is a change.
    fn record(&mut self, (key, value): &Write) -> bool {
        let before = match value {
            Some(value) => self.0.insert(key.clone(), value.clone()),
            None => self.0.remove(key),
        };
        before != *value
    }
}

//! Standing for leader, and leading.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use lb_core::cluster::{Inbox, Key, Leader, Ledger, Revision, campaign_delay};
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::info;

use super::session::Session;
use crate::etcd::{Guard, Watch};

/// Between decisions, so that reports which come together are judged together.
const PAUSE: Duration = Duration::from_millis(10);
const AFTER_RESIGNING: Duration = Duration::from_secs(3);
const ECHO: Duration = Duration::from_secs(10);

pub async fn run(session: &Session<'_>) -> Result<Infallible> {
    let (member, node) = (session.member, &*session.member.node);
    drop(member.account.subscribe().wait_for(Option::is_some).await);
    loop {
        let is_open = |ledger: &Ledger| ledger.leader.is_none() || ledger.epoch_of(node).is_some();
        let ledger = session.until(|ledger| is_open(ledger).then(|| ledger.clone())).await;
        if let Some(epoch) = ledger.epoch_of(node) {
            info!("leading the cluster, in epoch {epoch}");
            select! {
                resigned = lead(session, epoch) => {
                    resigned?;
                    info!("handed the lead to a member with fewer faults");
                    sleep(AFTER_RESIGNING).await;
                }
                () = session.until(|it| (it.epoch_of(node) != Some(epoch)).then_some(())) => {}
            }
            continue;
        }
        let faults = member.account.borrow().as_ref().map_or(0, |it| it.bulletin.faults());
        select! {
            () = sleep(campaign_delay(&ledger, node, faults)) => campaign(session).await?,
            () = session.until(|ledger| ledger.leader.as_ref().map(drop)) => {}
        }
    }
}

async fn campaign(session: &Session<'_>) -> Result<()> {
    let vacant = session.client.when(&[session.guard(), Guard::created_at(Key::Leader, 0)]);
    match vacant.write(Key::Leader.with(&session.member.node), session.lease).commit().await? {
        Some(revision) => echo(session, revision).await?,
        None => sleep(PAUSE).await,
    }
    Ok(())
}

/// Returns once the ledger has this session's own write.
async fn echo(session: &Session<'_>, revision: Revision) -> Result<()> {
    let seen = session.until(|ledger| (ledger.revision >= revision).then_some(()));
    timeout(ECHO, seen).await.ok().context("etcd's watch has fallen behind")
}

/// Returns when it has resigned.
async fn lead(session: &Session<'_>, epoch: Revision) -> Result<()> {
    let (mut entries, revision) = session.client.list(Key::REPORTS).await?;
    let mut watch = session.client.watch(Key::REPORTS, revision).await?;
    let inbox = watch::Sender::new(Inbox::default());
    let collect = async {
        loop {
            inbox.send_modify(|inbox| Watch::deliver(&entries, |entry| inbox.record(entry)));
            entries = watch.next().await?;
        }
    };
    select! {
        biased;
        failure = collect => failure,
        resigned = decide(session, epoch, inbox.subscribe()) => resigned,
    }
}

async fn decide(
    session: &Session<'_>,
    epoch: Revision,
    mut inbox: watch::Receiver<Inbox>,
) -> Result<()> {
    let member = session.member;
    let (mut outlook, mut account) = (member.outlook.subscribe(), member.account.subscribe());
    let (mut leader, start) = (Leader::new(&member.node, epoch), Instant::now());
    let guards = [session.guard(), Guard::created_at(Key::Leader, epoch)];
    loop {
        let ledger = outlook.borrow_and_update().ledger.clone().expect("in a session");
        let survey = account.borrow_and_update().as_ref().expect("it has stood").survey.clone();
        let mut decision =
            leader.decide(&ledger, &inbox.borrow_and_update(), &survey, start.elapsed());
        decision.writes.extend(decision.resigns.then_some((Key::Leader, None)));
        if !decision.writes.is_empty() {
            let written = session.client.write_all(&guards, decision.writes, 0).await?;
            let revision = written.context("this member is no longer the leader")?;
            if decision.resigns {
                return Ok(());
            }
            echo(session, revision).await?;
        }
        sleep(PAUSE).await;
        select! {
            _ = outlook.changed() => {}
            _ = account.changed() => {}
            _ = inbox.changed() => {}
            Some(()) = OptionFuture::from(decision.due.map(|due| sleep_until(start + due))) => {}
        }
    }
}

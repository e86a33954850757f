//! Follows a group of Redis Sentinels. Each is polled, and asked at once when it announces a change.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use lb_core::{
    checks::replies,
    config::{RedisCheck, RedisRole, SentinelGroup},
    discovery::{Answer, Vote, believe, replicas},
};
use redis::{aio::MultiplexedConnection, cmd};
use tokio::{
    net::lookup_host,
    select,
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Teller, redis_server::Server};
use crate::runtime::task::Task;

const POLL: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(1);
/// A vote outlasts its sentinel by this much, so that a lost packet cuts no connection.
const VOTE_LIFE: Duration = Duration::from_secs(3);
/// Between two questions to a server that has been named, but is not the primary yet.
const CONFIRM_AGAIN: Duration = Duration::from_millis(50);
const CHANNELS: [&str; 5] = ["+switch-master", "+promoted-slave", "+slave", "+sdown", "-sdown"];

/// By sentinel. `None` until it has first been asked.
type Ballots = Vec<Option<Result<Vote, String>>>;

pub(super) async fn follow(group: Arc<SentinelGroup>, role: RedisRole, mut teller: Teller) {
    let (ballot_box, mut ballots) = watch::channel(vec![None; group.nodes.len()]);
    let _polls: Vec<_> = (0..group.nodes.len())
        .map(|index| Task::spawn(poll(group.clone(), index, ballot_box.clone())))
        .collect();
    let mut confirmed = None;
    loop {
        let cast: Ballots = ballots.borrow_and_update().clone();
        let votes: Vec<_> = cast.iter().map(|ballot| ballot.clone()?.ok()).collect();
        match (believe(&votes), role) {
            (Err(_), _) if cast.contains(&None) => {}
            (Err(doubt), _) => {
                let cause = cast.into_iter().flatten().find_map(Result::err);
                let trouble = cause.map_or(doubt.to_string(), |it| format!("{doubt}; {it}"));
                // Reads cannot split a data set, and the replicas' checks go on.
                let kept = teller.last.endpoints.iter().filter(|_| role == RedisRole::Replica);
                let endpoints = kept.copied().collect();
                teller.tell(Answer { endpoints, trouble: Some(trouble.into()) });
                confirmed = None;
            }
            (Ok(primary), RedisRole::Replica) => teller.tell(found(replicas(&votes, primary))),
            (Ok(primary), RedisRole::Primary) if confirmed == Some(primary) => {}
            (Ok(primary), RedisRole::Primary) => {
                if confirmed.take().is_some() {
                    teller.tell(Answer::default());
                }
                if let Err(error) = patiently(confirm(primary, &group)).await {
                    let trouble = format!("the sentinels name {primary}, but {error:#}");
                    teller.tell(Answer { trouble: Some(trouble.into()), ..Answer::default() });
                    sleep(CONFIRM_AGAIN).await;
                } else {
                    confirmed = Some(primary);
                    teller.tell(found([primary].into()));
                }
                continue;
            }
        }
        ballots.changed().await.expect("the sender is here");
    }
}

fn found(servers: BTreeSet<SocketAddr>) -> Answer {
    Answer { endpoints: servers.into_iter().map(Into::into).collect(), trouble: None }
}

async fn confirm(server: SocketAddr, group: &SentinelGroup) -> Result<()> {
    let password_file = group.password_file.as_deref();
    let mut server =
        Server::connect(&server.ip().to_string(), server.port(), password_file).await?;
    let info: String = cmd("INFO").arg("replication").query_async(&mut server.commands).await?;
    let check = RedisCheck { role: Some(RedisRole::Primary), ..RedisCheck::default() };
    replies::redis::fault(&check, &info).map_or(Ok(()), |fault| Err(anyhow!(fault)))
}

/// Keeps one sentinel's ballot up to date.
async fn poll(group: Arc<SentinelGroup>, index: usize, ballot_box: watch::Sender<Ballots>) {
    let cast = |ballot| {
        let ballot = Some(ballot);
        ballot_box
            .send_if_modified(|all| std::mem::replace(&mut all[index], ballot.clone()) != ballot);
    };
    let (host, port) = &group.nodes[index];
    let mut heard = None;
    loop {
        let Err(error) = listen(&group, host, *port, |vote| {
            heard = Some(Instant::now());
            cast(Ok(vote));
        })
        .await;
        if heard.is_none_or(|heard| heard.elapsed() >= VOTE_LIFE) {
            cast(Err(format!("{host}, port {port}: {error:#}")));
        }
        sleep(POLL).await;
    }
}

async fn listen(
    group: &SentinelGroup,
    host: &str,
    port: u16,
    mut heard: impl FnMut(Vote),
) -> Result<Infallible> {
    let password_file = group.sentinel_password_file.as_ref().or(group.password_file.as_ref());
    let (mut sentinel, mut news) = patiently(async {
        let sentinel = Server::connect(host, port, password_file.map(AsRef::as_ref)).await?;
        let mut news = sentinel.subscriber().await?;
        news.subscribe(&CHANNELS).await?;
        Ok((sentinel, news.into_on_message()))
    })
    .await?;
    loop {
        heard(patiently(ask(&mut sentinel.commands, &group.master)).await?);
        select! {
            message = news.next() => drop(message.context("it closed the connection")?),
            () = sleep(POLL) => {}
        }
    }
}

async fn ask(sentinel: &mut MultiplexedConnection, master: &str) -> Result<Vote> {
    type Fields = HashMap<String, String>;
    // The epoch first: an old one with a new primary is only outvoted for a moment, but a new one
    // with the old primary would cast doubt on the right one.
    let mut questions = redis::pipe();
    for question in ["MASTER", "GET-MASTER-ADDR-BY-NAME", "REPLICAS"] {
        questions.cmd("SENTINEL").arg(question).arg(master);
    }
    let (state, (host, port), listed): (Fields, (String, u16), Vec<Fields>) =
        questions.query_async(sentinel).await?;
    let field = |fields: &Fields, name: &str| {
        fields.get(name).cloned().with_context(|| format!("its answer has no {name}"))
    };
    let mut replicas = Vec::new();
    for replica in listed {
        if !field(&replica, "flags")?.split(',').any(|flag| flag == "s_down") {
            let (host, port) = (field(&replica, "ip")?, field(&replica, "port")?.parse()?);
            replicas.extend(address(&host, port).await);
        }
    }
    replicas.sort_unstable();
    let (primary, epoch) = (address(&host, port).await?, field(&state, "config-epoch")?.parse()?);
    Ok(Vote { primary, epoch, replicas })
}

/// Sentinels may announce host names.
async fn address(host: &str, port: u16) -> Result<SocketAddr> {
    lookup_host((host, port)).await?.min().with_context(|| format!("{host:?} has no address"))
}

async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")))
}

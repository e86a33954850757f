//! The thread's tasks: one that answers calls, one for each peer, and the beat that drives them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use lb_core::{
    state::PeerNews,
    sync::{BusyBackends, PeerState, PeerStatus, SyncStatus},
};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::Builder,
    select,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    task::{AbortHandle, LocalSet, spawn_local},
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use super::{
    hub::{Hub, InForce, Listed},
    link::{self, Itself, SILENCE},
    tls::diagnose,
};

/// How long a new flow waits for others to share a message with.
const BEAT: Duration = Duration::from_millis(5);
/// While no packet can write an entry.
const IDLE_BEAT: Duration = Duration::from_millis(50);
/// Each piece of news may rewrite services, and a flood of them would keep the engine busy.
const NEWS_PAUSE: Duration = Duration::from_millis(20);
const REDIAL: Duration = Duration::from_secs(1);
/// Callers beyond these wait, so that strangers cannot take the checks' descriptors.
const MOST_HANDSHAKES: usize = 256;

/// What other threads may know.
#[derive(Clone)]
pub struct Overview {
    pub status: SyncStatus,
    pub busy: BusyBackends,
}

/// The worker's ends of its channels to the engine.
pub struct Channels {
    pub in_force: watch::Receiver<InForce>,
    pub listed: watch::Receiver<Listed>,
    pub news: mpsc::Sender<PeerNews>,
    pub overview: watch::Sender<Arc<Overview>>,
}

/// Returns when the engine has dropped its ends.
pub fn run(hub: Hub, listener: std::net::TcpListener, channels: Channels) -> Result<()> {
    let (hub, runtime) = (Rc::new(hub), Builder::new_current_thread().enable_all().build()?);
    LocalSet::new().block_on(&runtime, async {
        spawn_local(answer(hub.clone(), TcpListener::from_std(listener)?));
        beat(hub, channels).await
    })
}

async fn beat(hub: Rc<Hub>, mut channels: Channels) -> Result<()> {
    let mut dialer = Dialer::default();
    let mut callers = hub.callers.subscribe();
    let (mut last_news, mut has_new_peers) = (None::<Instant>, true);
    loop {
        if std::mem::take(&mut has_new_peers) {
            dialer.follow(&hub)?;
        }
        if hub.with(|exchange, store| exchange.collect(store))? {
            hub.work.send_replace(());
        }
        if last_news.is_none_or(|last| last.elapsed() >= NEWS_PAUSE) {
            last_news = Some(Instant::now());
            if let Ok(permit) = channels.news.try_reserve()
                && let Some(news) = hub.with(|exchange, store| exchange.news(store.now()))?
            {
                permit.send(news);
            }
            publish(&hub, &channels.overview)?;
        }
        select! {
            () = sleep(if hub.is_tracking() { BEAT } else { IDLE_BEAT }) => {}
            changed = channels.in_force.changed() => if changed.is_err() { return Ok(()) },
            Ok(()) = channels.listed.changed() => has_new_peers = true,
            _ = callers.changed() => has_new_peers = true,
        }
    }
}

fn publish(hub: &Hub, overview: &watch::Sender<Arc<Overview>>) -> Result<()> {
    let (peers, sent, busy) =
        hub.with(|it, _| (it.peers(), it.sent(), it.busy_backends().clone()))?;
    let before = overview.borrow().clone();
    let is_synced = |peer: &&PeerStatus| peer.state == PeerState::Synced;
    let was_synced: BTreeSet<_> =
        before.status.peers.iter().filter(is_synced).map(|it| it.address).collect();
    for peer in peers.iter().filter(is_synced).filter(|peer| !was_synced.contains(&peer.address)) {
        info!("sharing flows with {}", peer.address);
    }
    let status = SyncStatus { peers, sent, wrong_key_from: hub.strangers(), ..before.status };
    overview.send_replace(Arc::new(Overview { status, busy }));
    Ok(())
}

#[derive(Default)]
struct Dialer {
    tasks: BTreeMap<SocketAddr, AbortHandle>,
    /// Addresses that have turned out to be this controller's.
    own: Rc<RefCell<BTreeSet<SocketAddr>>>,
}

impl Dialer {
    fn follow(&mut self, hub: &Rc<Hub>) -> Result<()> {
        let Listed { mut peers, is_complete } = hub.peers();
        self.own.borrow_mut().retain(|own| peers.contains(own));
        peers.retain(|peer| *peer != hub.listen && !self.own.borrow().contains(peer));
        self.tasks.extract_if(.., |peer, _| !peers.contains(peer)).for_each(|(_, it)| it.abort());
        hub.with(|exchange, _| exchange.set_peers(&peers, is_complete))?;
        for peer in peers {
            let dial = || spawn_local(dial(hub.clone(), peer, self.own.clone())).abort_handle();
            self.tasks.entry(peer).or_insert_with(dial);
        }
        Ok(())
    }
}

async fn dial(
    hub: Rc<Hub>,
    peer: SocketAddr,
    own: Rc<RefCell<BTreeSet<SocketAddr>>>,
) -> Result<()> {
    let mut callers = hub.callers.subscribe();
    loop {
        callers.mark_unchanged();
        let (state, reason) = match link::subscribe(&hub, peer).await {
            Ok(Itself) => {
                own.borrow_mut().insert(peer);
                hub.callers.send_replace(());
                return Ok(());
            }
            Err(error) => diagnose(&error),
        };
        if hub.with(|exchange, store| {
            exchange.disconnected(peer, state, reason.clone(), store.now())
        })? {
            warn!("cannot share flows with {peer}: {reason}");
        }
        // Whoever calls may be this peer, which has just started.
        sleep(IDLE_BEAT).await;
        let _ = timeout(REDIAL, callers.changed()).await;
    }
}

async fn answer(hub: Rc<Hub>, listener: TcpListener) {
    let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
    for number in 0.. {
        let turn = handshakes.clone().acquire_owned().await.expect("it is never closed");
        match listener.accept().await {
            Ok((stream, from)) => drop(spawn_local(serve(hub.clone(), stream, from, number, turn))),
            Err(error) => {
                warn!("cannot accept a peer's connection: {error}");
                sleep(REDIAL).await;
            }
        }
    }
}

async fn serve(
    hub: Rc<Hub>,
    stream: TcpStream,
    from: SocketAddr,
    number: u64,
    turn: OwnedSemaphorePermit,
) {
    let session = async {
        let stream = timeout(SILENCE, hub.tls.accept(stream)).await??;
        drop(turn);
        link::report(&hub, stream, from, number).await
    };
    let caller = from.ip().to_canonical();
    match session.await.map_err(|error| diagnose(&error)) {
        Err((PeerState::WrongKey, reason)) if hub.note_stranger(caller) => {
            warn!("refused to share flows with {caller}: {reason}");
        }
        Err((_, reason)) => debug!("the connection from {from} has ended: {reason}"),
        Ok(()) => {}
    }
}

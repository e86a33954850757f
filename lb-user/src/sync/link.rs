//! The two ends of a connection. The caller subscribes, and the other reports.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use lb_core::sync::wire::{LONGEST_MESSAGE, Malformed, Message, Report, Request, Wire};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    net::TcpSocket,
    select,
    task::yield_now,
    time::{sleep, timeout},
};

use super::{hub::Hub, tls::Stream};

/// Each side sends something every second.
pub const SILENCE: Duration = Duration::from_secs(5);
const CONNECT: Duration = Duration::from_secs(2);
/// How often a side that has nothing to say looks for what has become due.
const REST: Duration = Duration::from_millis(100);

/// The address that was called is this controller's own.
pub struct Itself;

pub async fn subscribe(hub: &Hub, peer: SocketAddr) -> Result<Itself> {
    let socket = if peer.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if hub.listen.is_ipv4() == peer.is_ipv4() {
        socket.bind((hub.listen.ip(), 0).into())?;
    }
    let stream =
        timeout(CONNECT, socket.connect(peer)).await.ok().context("it does not answer")??;
    let stream =
        timeout(SILENCE, hub.tls.connect(stream)).await.ok().context("it does not answer")??;
    let (mut reader, mut writer) = split(stream);
    let listen = hub.lists(peer).then_some(hub.listen);
    write(&mut writer, &Request::Hello { id: hub.id, listen }).await?;
    let first: Message = read(&mut reader).await?;
    if matches!(first.report, Report::Pulse { id, .. } if id == hub.id) {
        return Ok(Itself);
    }
    hub.with(|exchange, store| {
        exchange.connected(peer);
        exchange.receive(peer, first, store);
    })?;
    let receiving = async {
        loop {
            let message = read(&mut reader).await?;
            hub.with(|exchange, store| exchange.receive(peer, message, store))?;
            yield_now().await;
        }
    };
    let asking = async {
        loop {
            match hub.with(|exchange, store| exchange.next_request(peer, store.now()))? {
                Some(request) => write(&mut writer, &request).await?,
                None => sleep(REST).await,
            }
        }
    };
    Err(until_failure(hub, receiving, asking).await)
}

/// `number` tells the connection from all others.
pub async fn report(hub: &Hub, stream: Stream, from: SocketAddr, number: u64) -> Result<()> {
    let (mut reader, mut writer) = split(stream);
    let Request::Hello { id, listen } = read(&mut reader).await? else { bail!(Malformed) };
    let listen = listen.filter(|_| id != hub.id).map(|listen| match listen.ip().is_unspecified() {
        true => (from.ip().to_canonical(), listen.port()).into(),
        false => listen,
    });
    let _subscription = hub.subscribe(number, listen)?;
    let hearing = async {
        loop {
            let request = read(&mut reader).await?;
            hub.with(|exchange, _| exchange.hear(number, &request))?;
            if request != Request::Pulse {
                hub.work.send_replace(());
            }
        }
    };
    let mut work = hub.work.subscribe();
    let reporting = async {
        loop {
            match hub.with(|exchange, store| exchange.next_message(number, store))? {
                Some(message) => write(&mut writer, &message).await?,
                None => drop(timeout(REST, work.changed()).await),
            }
            yield_now().await;
        }
    };
    Err(until_failure(hub, hearing, reporting).await)
}

async fn until_failure(
    hub: &Hub,
    reading: impl Future<Output = Result<Infallible>>,
    writing: impl Future<Output = Result<Infallible>>,
) -> anyhow::Error {
    let mut new_tables = hub.new_tables.subscribe();
    select! {
        Err(error) = reading => error,
        Err(error) = writing => error,
        _ = new_tables.changed() => anyhow::anyhow!("the flow table was replaced here"),
    }
}

/// A message is preceded by its length. A long one may take its time, as long as it keeps coming.
async fn read<T: Wire>(reader: &mut (impl AsyncRead + Unpin)) -> Result<T> {
    const SILENT: &str = "it has fallen silent";
    const PIECE: usize = 64 << 10;
    let length = timeout(SILENCE, reader.read_u32()).await.ok().context(SILENT)?? as usize;
    ensure!(length <= LONGEST_MESSAGE, Malformed);
    let mut bytes = vec![0; length];
    for piece in bytes.chunks_mut(PIECE) {
        timeout(SILENCE, reader.read_exact(piece)).await.ok().context(SILENT)??;
    }
    Ok(T::decode(&bytes)?)
}

async fn write(writer: &mut (impl AsyncWrite + Unpin), message: &impl Wire) -> Result<()> {
    let bytes = message.encode();
    writer.write_all(&[&u32::try_from(bytes.len())?.to_be_bytes(), &bytes[..]].concat()).await?;
    Ok(writer.flush().await?)
}

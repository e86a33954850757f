use lb_core::config;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    join,
    net::TcpListener,
};

use super::*;

const MESSAGE: &[u8] = b"a flow, which nobody else may read";

/// The file is its own key.
fn key(comment: &str) -> SyncKey {
    let sync = "sync = { listen = '0.0.0.0', key_file = 'turnout.toml', peers = [] }";
    config::parse(&format!("interface = 'eth0'\n{sync} # {comment}")).unwrap().sync.unwrap().key
}

fn tls(comment: &str) -> Tls {
    Tls::new(&key(comment)).unwrap()
}

async fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    (caller, listener.accept().await.unwrap().0)
}

/// What the other side said.
async fn talk(stream: io::Result<Stream>) -> Result<Vec<u8>, PeerState> {
    let exchange = async {
        let (mut stream, mut heard) = (stream?, vec![0; MESSAGE.len()]);
        stream.write_all(MESSAGE).await?;
        stream.read_exact(&mut heard).await?;
        Ok(heard)
    };
    exchange.await.map_err(|error| diagnose(&error).0)
}

/// Passes on all that comes, and returns it.
async fn tap(mut from: impl AsyncReadExt + Unpin, mut to: impl AsyncWriteExt + Unpin) -> Vec<u8> {
    let mut seen = Vec::new();
    while let Ok(length @ 1..) = from.read_buf(&mut seen).await {
        let _ = to.write_all(&seen[seen.len() - length..]).await;
    }
    let _ = to.shutdown().await;
    seen
}

/// What the caller and the other heard, and what each put on the wire.
async fn converse(caller: &Tls, other: &Tls) -> ([Result<Vec<u8>, PeerState>; 2], [Vec<u8>; 2]) {
    let ((calling, mut near), (mut far, called)) = (sockets().await, sockets().await);
    let ((from_caller, to_caller), (from_other, to_other)) = (near.split(), far.split());
    let (first, second, up, down) = join!(
        async { talk(caller.connect(calling).await).await },
        async { talk(other.accept(called).await).await },
        tap(from_caller, to_other),
        tap(from_other, to_caller),
    );
    ([first, second], [up, down])
}

#[tokio::test]
async fn a_conversation_can_be_neither_read_nor_played_again() {
    let running = tls("one");
    let (heard, [up, down]) = converse(&running, &running).await;
    assert_eq!(heard, [Ok(MESSAGE.into()), Ok(MESSAGE.into())]);
    assert!(!up.windows(6).chain(down.windows(6)).any(|bytes| bytes == &MESSAGE[..6]));

    for target in [running, tls("one")] {
        let (mut player, called) = sockets().await;
        player.write_all(&up).await.unwrap();
        assert!(target.accept(called).await.is_err());
        let (calling, mut player) = sockets().await;
        player.write_all(&down).await.unwrap();
        assert!(target.connect(calling).await.is_err());
    }
}

#[tokio::test]
async fn both_sides_tell_a_wrong_key_and_a_wrong_version() {
    let later = Tls::with_identity(identity(&key("one")).unwrap(), b"turnout-sync/2").unwrap();
    for (other, state) in [(tls("two"), PeerState::WrongKey), (later, PeerState::WrongVersion)] {
        assert_eq!(converse(&other, &tls("one")).await.0, [Err(state), Err(state)]);
    }
}

#[tokio::test]
async fn knowing_the_public_key_is_not_enough() {
    let (honest, own) = (identity(&key("one")).unwrap(), identity(&key("two")).unwrap());
    let pretender = Tls::with_identity(CertifiedKey::new(honest.cert, own.key), PROTOCOL).unwrap();
    assert_eq!(converse(&pretender, &tls("one")).await.0[1], Err(PeerState::WrongKey));
    assert_eq!(converse(&tls("one"), &pretender).await.0[0], Err(PeerState::WrongKey));
}

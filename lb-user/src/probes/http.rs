//! The `http` and `https` checks.

use std::{
    error::Error,
    future,
    io::{
        self,
        ErrorKind::{InvalidInput, UnexpectedEof},
    },
    time::Duration,
};

use http_body_util::{BodyExt, Empty};
use hyper::{
    Request,
    body::{Bytes, Incoming},
    client::conn::http1,
    header,
};
use hyper_util::rt::TokioIo;
use lb_core::{checks::replies::load::Load, config::HttpCheck};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    failure::Failure,
    target::Target,
    tcp,
    tls::{Connector, Stream},
};

/// For the head of the response, and again for its body.
const MAX_BYTES: usize = 64 << 10;
/// How long to wait for a body that cannot change the result.
const COURTESY: Duration = Duration::from_millis(50);

pub async fn probe(
    connector: &mut Connector,
    target: Target,
    check: &HttpCheck,
    limit: Duration,
) -> Result<Load, Failure> {
    match check.tls.as_deref() {
        None => ask(tcp::connect(target), check, limit).await,
        // Boxed, so that a plain check does not carry room for a handshake.
        tls => Box::pin(ask(connector.connect(target, tls, b"http/1.1"), check, limit)).await,
    }
}

async fn ask(
    connecting: impl Future<Output = Result<impl Stream, Failure>>,
    check: &HttpCheck,
    limit: Duration,
) -> Result<Load, Failure> {
    let deadline = Instant::now() + limit;
    let late = |_| Failure::timed_out(limit);
    let request = Request::get(&check.path)
        .header(header::HOST, &check.host)
        .header(header::USER_AGENT, concat!("turnout/", env!("CARGO_PKG_VERSION")))
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(|error| Failure::Backend(error.to_string()))?;

    let stream = timeout_at(deadline, connecting).await.map_err(late)??;
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;

    let exchange = async {
        let response = timeout_at(deadline, sender.send_request(request)).await.map_err(late)??;
        let status = response.status().as_u16();
        let status_passes = check.status.iter().any(|codes| codes.contains(&status));
        let load = response.headers().get(&check.load_header);
        let load = load.map_or(Load::IDLE, |value| Load::parse(value.as_bytes()));
        let mut start = Vec::new();
        let reading = read_start(response.into_body(), &mut start);
        // Many servers fail their check as they drain, and their connections must last even so.
        let is_draining = load == Load::Draining;
        if status_passes
            && !is_draining
            && let Some(text) = &check.contains
        {
            let end = timeout_at(deadline, reading).await.map_err(late)?;
            let found = String::from_utf8_lossy(&start).contains(text);
            return match end {
                // Some servers end a body by closing, without the farewell that TLS asks for.
                Err(error) if !(found && check.tls.is_some()) => Err(error.into()),
                _ if found => Ok(load),
                _ => Err(Failure::Backend(format!("the body lacks {text:?}"))),
            };
        }
        // Servers log an error when a client hangs up in mid-response.
        let _ = timeout(COURTESY, reading).await;
        match status {
            _ if status_passes || is_draining => Ok(load),
            503 if check.asks_role => Err(Failure::Definite("status 503".into())),
            _ => Err(Failure::Backend(format!("status {status}"))),
        }
    };
    let transport = async {
        // The connection's errors reach the exchange too, which may still have data to read.
        // The socket closes with a reset, so a FIN before that would be a wasted packet.
        let _open = connection.without_shutdown().await;
        future::pending().await
    };
    tokio::select! {
        outcome = exchange => outcome,
        never = transport => never,
    }
}

async fn read_start(mut body: Incoming, bytes: &mut Vec<u8>) -> hyper::Result<()> {
    while bytes.len() < MAX_BYTES
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    bytes.truncate(MAX_BYTES);
    Ok(())
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        let cause = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        // hyper reports faults in a body's framing as these two kinds.
        let is_invalid = error.is_parse() || cause.is_some_and(|it| it.kind() == InvalidInput);
        match cause.filter(|cause| cause.kind() != UnexpectedEof) {
            _ if is_invalid => Self::Backend("the answer is not valid HTTP/1".into()),
            Some(cause) => cause.into(),
            None => Self::Backend("the connection closed before a whole answer".into()),
        }
    }
}

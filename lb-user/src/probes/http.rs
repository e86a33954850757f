//! The `http` check.

use std::{error::Error, future, io, time::Duration};

use http_body_util::{BodyExt, Empty};
use hyper::{
    Request,
    body::{Bytes, Incoming},
    client::conn::http1,
    header,
};
use hyper_util::rt::TokioIo;
use lb_core::config::HttpCheck;
use tokio::time::{Instant, timeout, timeout_at};

use super::{failure::Failure, target::Target, tcp};

/// For the head of the response, and again for its body.
const MAX_BYTES: usize = 64 << 10;
/// How long to wait for a body that cannot change the result.
const COURTESY: Duration = Duration::from_millis(50);

pub async fn probe(target: Target, check: &HttpCheck, limit: Duration) -> Result<(), Failure> {
    let deadline = Instant::now() + limit;
    let late = |_| Failure::timed_out(limit);
    let request = Request::get(&check.path)
        .header(header::HOST, &check.host)
        .header(header::USER_AGENT, concat!("turnout/", env!("CARGO_PKG_VERSION")))
        .header(header::CONNECTION, "close")
        .body(Empty::<Bytes>::new())
        .map_err(|error| Failure::Backend(error.to_string()))?;

    let stream = timeout_at(deadline, tcp::connect(target)).await.map_err(late)??;
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_buf_size(MAX_BYTES)
        .handshake(TokioIo::new(stream))
        .await?;

    let exchange = async {
        let response = timeout_at(deadline, sender.send_request(request)).await.map_err(late)??;
        let status = response.status().as_u16();
        let status_passes = check.status.iter().any(|codes| codes.contains(&status));
        let body = read_start(response.into_body());
        if status_passes && let Some(text) = &check.contains {
            let body = timeout_at(deadline, body).await.map_err(late)??;
            let found = String::from_utf8_lossy(&body).contains(text);
            return found
                .then_some(())
                .ok_or_else(|| Failure::Backend(format!("the body lacks {text:?}")));
        }
        // Servers log an error when a client hangs up in mid-response.
        let _ = timeout(COURTESY, body).await;
        status_passes.then_some(()).ok_or_else(|| Failure::Backend(format!("status {status}")))
    };
    let transport = async {
        // The connection's errors reach the exchange too, which may still have data to read.
        let _ = connection.await;
        future::pending().await
    };
    tokio::select! {
        outcome = exchange => outcome,
        never = transport => never,
    }
}

async fn read_start(mut body: Incoming) -> hyper::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_BYTES
        && let Some(frame) = body.frame().await
    {
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    bytes.truncate(MAX_BYTES);
    Ok(bytes)
}

impl From<hyper::Error> for Failure {
    fn from(error: hyper::Error) -> Self {
        match error.source().and_then(|source| source.downcast_ref::<io::Error>()) {
            Some(error) => error.into(),
            None if error.is_parse() => Self::Backend("the answer is not valid HTTP/1".into()),
            None => Self::Backend("the connection closed before a whole answer".into()),
        }
    }
}

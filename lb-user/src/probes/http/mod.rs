//! The `http` and `https` checks.

mod response;

use std::time::Duration;

use lb_core::{checks::replies::load::Load, config::HttpCheck};
use response::Response;
use tokio::{
    io::AsyncWriteExt,
    time::{Instant, timeout, timeout_at},
};

use super::{
    failure::Failure,
    target::Target,
    tcp,
    tls::{Connector, Stream},
};

const USER_AGENT: &str = concat!("turnout/", env!("CARGO_PKG_VERSION"));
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
    let exchange = async {
        let mut stream = connecting.await?;
        stream.write_all(request(check).as_bytes()).await?;
        stream.flush().await?;
        Response::read_head(stream, &check.load_header).await
    };
    let response = timeout_at(deadline, exchange).await.map_err(late)??;
    let Response { status, load, .. } = response;
    let status_passes = check.status.iter().any(|codes| codes.contains(&status));
    // Many servers fail their check as they drain, and their connections must last even so.
    let is_draining = load == Load::Draining;
    let mut body = Vec::new();
    let reading = response.read_body(&mut body);
    if let Some(text) = check.contains.as_ref().filter(|_| status_passes && !is_draining) {
        let end = timeout_at(deadline, reading).await.map_err(late)?;
        let found = String::from_utf8_lossy(&body).contains(text);
        return match end {
            // Some servers end a body by closing, without the farewell that TLS asks for.
            Err(failure) if !(found && check.tls.is_some()) => Err(failure),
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
}

fn request(HttpCheck { path, host, .. }: &HttpCheck) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {USER_AGENT}\r\n\
         Connection: close\r\n\r\n"
    )
}

//! Bounds what clients can take: in number, in size and in time.

use std::{collections::VecDeque, convert::Infallible, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::warn;

use super::routes::Routes;

/// One more ends the oldest, so that idle connections cannot keep a health check out.
const MOST_CONNECTIONS: usize = 128;
const REQUEST_BYTES: usize = 16 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_IN_ALL: Duration = Duration::from_secs(30);

pub async fn accept(listener: Arc<TcpListener>, routes: Arc<Routes>) {
    let (mut tasks, mut oldest_first) = (JoinSet::new(), VecDeque::new());
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                oldest_first.push_back(tasks.spawn(converse(stream, routes.clone())))
            }
            Err(error) => {
                warn!("cannot accept an HTTP connection: {error}");
                sleep(Duration::from_secs(1)).await;
            }
        }
        while tasks.try_join_next().is_some() {}
        oldest_first.retain(|task| !task.is_finished());
        if oldest_first.len() > MOST_CONNECTIONS {
            oldest_first.pop_front().inspect(|task| task.abort());
        }
    }
}

/// One request, and its answer.
async fn converse(stream: TcpStream, routes: Arc<Routes>) {
    let answer = service_fn(|request: hyper::Request<_>| {
        let (routes, (head, _)) = (routes.clone(), request.into_parts());
        async move { Ok::<_, Infallible>(routes.answer(&head.method, &head.uri).await) }
    });
    let exchange = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(REQUEST_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .serve_connection(TokioIo::new(stream), answer);
    // Whatever went wrong is the client's to report.
    let _ = timeout(TIME_IN_ALL, exchange).await;
}

//! The `grpc` check: `grpc.health.v1.Health/Check`.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use hyper::{
    Request, Response, Uri,
    body::Incoming,
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use lb_core::config::GrpcCheck;
use tonic::{Code, Status, body::Body, codegen::Service};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::{
    failure::{Failure, within},
    target::Target,
    tls::Connector,
};
use crate::runtime::task::Task;

const NOT_GRPC: &str = "the answer is not gRPC; does `tls` match the server?";

pub async fn probe(
    connector: &mut Connector,
    target: Target,
    check: &GrpcCheck,
    limit: Duration,
) -> Result<(), Failure> {
    within(limit, ask(connector, target, check)).await
}

async fn ask(connector: &mut Connector, target: Target, check: &GrpcCheck) -> Result<(), Failure> {
    let origin = Uri::builder()
        .scheme(if check.tls.is_some() { "https" } else { "http" })
        .authority(&*check.host)
        .path_and_query("/")
        .build()
        .map_err(|_| Failure::Backend("`host` is not a name with an optional port".into()))?;
    let stream = connector.connect(target, check.tls.as_deref(), b"h2").await?;
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
        .await
        .map_err(|_| Failure::Backend(NOT_GRPC.into()))?;
    // The connection's errors reach the call too.
    let _transport = Task::spawn(async { drop(connection.await) });

    let mut client = HealthClient::with_origin(Channel(sender), origin)
        .max_decoding_message_size(Connector::MAX_BYTES as usize);
    let answer = client.check(HealthCheckRequest { service: check.service.clone() }).await?;
    match answer.into_inner().status() {
        ServingStatus::Serving => Ok(()),
        status => Err(Failure::Backend(format!("status {}", status.as_str_name()))),
    }
}

/// Lets tonic use a connection that it did not open.
struct Channel(SendRequest<Body>);

impl Service<Request<Body>> for Channel {
    type Response = Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Backend(match status.code() {
            // Only what went wrong on this side has a source.
            _ if std::error::Error::source(&status).is_some() => NOT_GRPC.into(),
            Code::NotFound => "the server does not know that service".into(),
            Code::Unimplemented => "the server has no health service".into(),
            code => format!("error {code:?}"),
        })
    }
}

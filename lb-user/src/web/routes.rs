//! What each path answers.

use std::sync::Arc;

use anyhow::Result;
use http_body_util::Full;
use hyper::{Method, StatusCode, Uri, body::Bytes, header};
use lb_core::{
    monitoring::{Page, metrics},
    status::Status,
};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use super::assets;
use crate::controller::{Freshness, Handle, Snapshot};

type Response = hyper::Response<Full<Bytes>>;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const PATHS: &str = "there are /, /metrics, /status.json and /healthz\n";
const ONLY_OWN_ASSETS: &str = "default-src 'self'; base-uri 'none'; form-action 'none'";
/// Reports that are being built or sent. One may have tens of megabytes.
const MOST_REPORTS: usize = 8;

pub struct Routes {
    controller: Handle,
    room: Arc<Semaphore>,
    /// One report is built at a time, so that clients can keep only one core busy.
    turn: Arc<Mutex<()>>,
}

/// Holds its room until it has been sent.
struct Report {
    bytes: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Report {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Routes {
    pub fn new(controller: Handle) -> Self {
        Self { controller, room: Arc::new(Semaphore::new(MOST_REPORTS)), turn: Arc::default() }
    }

    pub async fn answer(&self, method: &Method, uri: &Uri) -> Response {
        if !matches!(*method, Method::GET | Method::HEAD) {
            return respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, "this listener only reads\n");
        }
        let answer = match uri.path() {
            "/healthz" => self.health().await,
            "/metrics" => self.report(METRICS, |status, _| Ok(metrics(&status).into())).await,
            "/status.json" => self.report(JSON, |status, _| Ok(serde_json::to_vec(&status)?)).await,
            "/page.json" => self.page(uri.query().unwrap_or_default()).await,
            path => Ok(match assets::find(path) {
                Some((kind, content)) => respond(StatusCode::OK, kind, content),
                None => respond(StatusCode::NOT_FOUND, TEXT, PATHS),
            }),
        };
        answer.unwrap_or_else(|error| unavailable(format!("{error:#}")))
    }

    async fn health(&self) -> Result<Response> {
        let unfit = self.controller.snapshot(Freshness::Latest).await?.unfit();
        Ok(unfit.map_or_else(|| respond(StatusCode::OK, TEXT, "ok\n"), unavailable))
    }

    async fn page(&self, query: &str) -> Result<Response> {
        let service = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "service");
        let service = service.map(|(_, name)| name.into_owned());
        self.report(JSON, move |status, Snapshot { balancer, recent, now, .. }| {
            let page = Page::new(status, balancer, recent, service.as_deref(), now.wall);
            Ok(serde_json::to_vec(&page)?)
        })
        .await
    }

    async fn report(
        &self,
        kind: &'static str,
        render: impl FnOnce(Status, &Snapshot) -> Result<Vec<u8>> + Send + 'static,
    ) -> Result<Response> {
        let room = self.room.clone().acquire_owned().await?;
        let (turn, controller) = (self.turn.clone().lock_owned().await, self.controller.clone());
        // The work goes on if its client leaves, and so must keep its turn.
        let build = tokio::spawn(async move {
            let _turn = turn;
            controller.status(Freshness::Latest, render).await
        });
        let report = Report { bytes: build.await??, _room: room };
        Ok(respond(StatusCode::OK, kind, Bytes::from_owner(report)))
    }
}

fn unavailable(why: String) -> Response {
    respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n")
}

fn respond(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .header(header::ALLOW, "GET, HEAD")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::CONTENT_SECURITY_POLICY, ONLY_OWN_ASSETS)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .body(Full::new(body.into()))
        .expect("the headers are constants")
}

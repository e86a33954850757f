//! gRPC to one node of etcd, with TLS and a login where they are configured.

use std::{fs, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use hyper::{
    Uri,
    client::conn::http2::{self, SendRequest},
    http::uri::PathAndQuery,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use lb_core::config::{ClusterConfig, EtcdEndpoint, password, pem};
use prost::Message;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::ring,
    pki_types::{ServerName, pem::PemObject},
};
use rustls_native_certs::load_native_certs;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::TlsConnector;
use tonic::{
    Request, Status, Streaming,
    body::Body,
    client::Grpc,
    metadata::{AsciiMetadataValue, MetadataValue},
};
use tonic_prost::ProstCodec;

use super::messages::{Authenticate, AuthenticateResponse};

const PATIENCE: Duration = Duration::from_secs(15);

/// The last clone to be dropped closes it.
#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Body>,
    origin: Uri,
    token: Option<AsciiMetadataValue>,
    _transport: Arc<JoinSet<()>>,
}

impl Connection {
    /// Reads each file anew, so that renewed certificates and passwords take no restart.
    pub async fn open(endpoint: &EtcdEndpoint, config: &ClusterConfig) -> Result<Self> {
        let stream = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?;
        stream.set_nodelay(true)?;
        let mut connection = if endpoint.is_tls {
            let name = ServerName::try_from(endpoint.host.clone())?;
            let stream = TlsConnector::from(tls(config)?).connect(name, stream).await;
            Self::over(stream.context("TLS failed")?, endpoint).await?
        } else {
            Self::over(stream, endpoint).await?
        };
        if let Some((user, file)) = &config.login {
            connection.log_in(user, file).await?;
        }
        Ok(connection)
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        endpoint: &EtcdEndpoint,
    ) -> Result<Self> {
        let (sender, work) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        let mut transport = JoinSet::new();
        // Its errors reach each call too.
        transport.spawn(async { drop(work.await) });
        let origin = endpoint.to_string().parse()?;
        Ok(Self { sender, origin, token: None, _transport: Arc::new(transport) })
    }

    async fn log_in(&mut self, user: &str, file: &Path) -> Result<()> {
        let read = || anyhow::Ok(password::decode(&fs::read(file)?)?);
        let password = read().with_context(|| format!("cannot use {}", file.display()))?;
        let request = Authenticate { name: user.to_owned(), password };
        match self.call("/etcdserverpb.Auth/Authenticate", request).await {
            Ok(AuthenticateResponse { token }) => self.token = Some(token.parse()?),
            // So that members can be given their logins before etcd asks for them.
            Err(error) if error.to_string().contains("authentication is not enabled") => {}
            Err(error) => return Err(error.context(format!("cannot log in as {user:?}"))),
        }
        Ok(())
    }

    pub async fn call<T>(&self, method: &'static str, request: impl Message + 'static) -> Result<T>
    where
        T: Message + Default + 'static,
    {
        let answer = async { next(&mut self.stream(method, request).await?).await };
        timeout(PATIENCE, answer).await.context("etcd does not answer")?
    }

    pub async fn stream<T>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<Streaming<T>>
    where
        T: Message + Default + 'static,
    {
        let mut request = Request::new(request);
        // A node that is cut off from the others then ends its watches, and does not just fall silent.
        request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
        if let Some(token) = &self.token {
            request.metadata_mut().insert("token", token.clone());
        }
        let mut sender = self.sender.clone();
        let channel = tower::service_fn(move |request| sender.send_request(request));
        let mut grpc =
            Grpc::with_origin(channel, self.origin.clone()).max_decoding_message_size(usize::MAX);
        let (method, codec) = (PathAndQuery::from_static(method), ProstCodec::default());
        Ok(grpc.server_streaming(request, method, codec).await.map_err(explain)?.into_inner())
    }
}

pub async fn next<T>(stream: &mut Streaming<T>) -> Result<T> {
    stream.message().await.map_err(explain)?.context("etcd has ended the call")
}

fn explain(status: Status) -> anyhow::Error {
    // Only what went wrong on this side has a source.
    match std::iter::successors(std::error::Error::source(&status), |it| it.source()).last() {
        Some(cause) => anyhow!("the connection failed: {cause}"),
        None => anyhow!("{}", status.message()),
    }
}

fn read_pem<T: PemObject>(file: &Path) -> Result<Vec<T>> {
    Ok(pem::decode(&fs::read(file)?)?)
}

fn tls(config: &ClusterConfig) -> Result<Arc<ClientConfig>> {
    let found = match &config.ca_file {
        Some(file) => read_pem(file).context("cannot read ca_file")?,
        None => load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found);
    ensure!(!roots.is_empty(), "there is no certificate to trust; check ca_file");

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no build tools")]
    let builder = ClientConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let mut tls = match &config.certificate {
        None => builder.with_no_client_auth(),
        Some((chain, key)) => {
            let chain = read_pem(chain);
            // The parser's own message may quote the key.
            let key = read_pem(key).ok().and_then(|keys| keys.into_iter().next());
            let key = key.context("cannot read key_file")?;
            builder
                .with_client_auth_cert(chain.context("cannot read cert_file")?, key)
                .context("cannot use cert_file with key_file")?
        }
    };
    tls.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(tls))
}

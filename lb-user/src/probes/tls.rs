//! Connections with or without TLS, for the checks that offer both.

use std::sync::Arc;

use lb_core::config::Tls;
use rustls::{CertificateError, ClientConfig, Error, client::Resumption, pki_types::ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;

use super::{failure::Failure, target::Target, tcp, trust::Verifier};
use crate::secrets::provider;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// For one probe, whose settings never change.
#[derive(Default)]
pub struct Connector(Option<Arc<ClientConfig>>);

impl Connector {
    /// After this much from the backend, the stream ends.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// `protocol` is the one to offer by ALPN.
    pub async fn connect(
        &mut self,
        target: Target,
        tls: Option<&Tls>,
        protocol: &[u8],
    ) -> Result<Box<dyn Stream>, Failure> {
        let stream = tcp::connect(target).await?;
        // Handshakes write several small pieces, and each would wait for a delayed ACK.
        stream.set_nodelay(true)?;
        let stream = crate::runtime::bounded::stream(stream, Self::MAX_BYTES);
        let Some(tls) = tls else { return Ok(Box::new(stream)) };

        let config = match &self.0 {
            Some(config) => config,
            None => self.0.insert(configure(tls, protocol)?),
        };
        let name = ServerName::try_from(tls.server_name.clone())
            .map_err(|error| Failure::Backend(error.to_string()))?;
        Ok(Box::new(TlsConnector::from(config.clone()).connect(name, stream).await?))
    }
}

fn configure(tls: &Tls, protocol: &[u8]) -> Result<Arc<ClientConfig>, Failure> {
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .expect("ring has them")
        .dangerous()
        .with_custom_certificate_verifier(Verifier::shared(&tls.trust)?)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.to_vec()];
    // A resumed session shows no certificate, and so would hide one that has expired.
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config))
}

/// In place of rustls's own messages, which quote the certificate and the time.
pub fn explain(error: &Error) -> String {
    use CertificateError::*;
    let fault = match error {
        Error::InvalidCertificate(fault) => fault,
        Error::AlertReceived(alert) => return format!("the server refuses TLS with {alert:?}"),
        Error::InvalidMessage(_) => return "the answer is not TLS".into(),
        _ => return "the TLS handshake failed".into(),
    };
    let fault = match fault {
        NotValidForNameContext { expected, .. } => {
            &format!("is not for {}; set server_name", expected.to_str())
        }
        UnknownIssuer | BadSignature | Other(_) => "is not signed by a trusted CA; set ca_file",
        Expired | ExpiredContext { .. } => "has expired",
        NotValidYet | NotValidYetContext { .. } => "is not valid yet",
        _ => "is not valid",
    };
    format!("the certificate {fault}")
}

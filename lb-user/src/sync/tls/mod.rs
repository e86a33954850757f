//! TLS 1.3 between balancers that share a key. Each derives the same Ed25519 pair from it, and
//! accepts no other (RFC 7250). Every connection has fresh traffic keys and numbered records, so
//! nothing can be played again, whichever side has restarted.

#[cfg(test)]
mod tests;

use std::{io, sync::Arc};

use anyhow::Result;
use lb_core::{
    config::SyncKey,
    sync::{PeerState, wire::PROTOCOL},
};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName,
    Error, ServerConfig, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{
        WebPkiSupportedAlgorithms, ring::sign::any_eddsa_type, verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::secrets::{derive, provider};

/// What precedes an Ed25519 seed in PKCS #8 (RFC 8410, 10.3).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub type Stream = TlsStream<TcpStream>;

fn identity(key: &SyncKey) -> Result<CertifiedKey> {
    let mut seed = [0; 32];
    derive(key, "sync identity", &mut seed);
    let private = any_eddsa_type(&[PKCS8_PREFIX, &seed].concat().into())?;
    let public = private.public_key().expect("Ed25519 has one").to_vec();
    Ok(CertifiedKey::new(vec![public.into()], private))
}

pub struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    pub fn new(key: &SyncKey) -> Result<Self> {
        Self::with_identity(identity(key)?, PROTOCOL)
    }

    fn with_identity(identity: CertifiedKey, protocol: &[u8]) -> Result<Self> {
        let (public, identity) = (identity.cert[0].to_vec(), Arc::new(identity));
        let provider = Arc::new(provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(SameKey { public: public.into(), algorithms });

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity.clone())));
        (server.alpn_protocols, server.send_tls13_tickets) = (vec![protocol.into()], 0);
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity)));
        (client.alpn_protocols, client.resumption) =
            (vec![protocol.into()], Resumption::disabled());
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<Stream> {
        stream.set_nodelay(true)?;
        with_protocol(self.acceptor.accept(stream).await?.into())
    }

    pub async fn connect(&self, stream: TcpStream) -> io::Result<Stream> {
        stream.set_nodelay(true)?;
        let name = stream.peer_addr()?.ip().into();
        with_protocol(self.connector.connect(name, stream).await?.into())
    }
}

/// TLS itself lets a side leave the protocol unnamed.
fn with_protocol(stream: Stream) -> io::Result<Stream> {
    match stream.get_ref().1.alpn_protocol() {
        Some(PROTOCOL) => Ok(stream),
        _ => Err(io::Error::other(Error::NoApplicationProtocol)),
    }
}

/// What the end of a connection says of the peer, and why.
pub fn diagnose(error: &anyhow::Error) -> (PeerState, String) {
    let cause = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
    match cause.and_then(|cause| cause.downcast_ref()) {
        Some(
            Error::InvalidCertificate(_) | Error::AlertReceived(AlertDescription::AccessDenied),
        ) => (
            PeerState::WrongKey,
            "it has the wrong key; give all balancers the same `key_file`".into(),
        ),
        Some(
            Error::NoApplicationProtocol
            | Error::AlertReceived(AlertDescription::NoApplicationProtocol),
        ) => {
            let protocol = PROTOCOL.escape_ascii();
            (PeerState::WrongVersion, format!("it does not speak {protocol}; run the same release"))
        }
        _ if error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::UnexpectedEof) =>
        {
            (PeerState::Unreachable, "it closed the connection".into())
        }
        _ => (PeerState::Unreachable, format!("{error:#}")),
    }
}

#[derive(Debug)]
struct SameKey {
    public: SubjectPublicKeyInfoDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameKey {
    fn check(&self, presented: &CertificateDer) -> Result<(), Error> {
        match **presented == *self.public {
            true => Ok(()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }
}

/// What both of rustls's traits ask for.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &self.public, signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    signature_checks!();

    fn verify_server_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(presented).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameKey {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(presented).map(|()| ClientCertVerified::assertion())
    }
}

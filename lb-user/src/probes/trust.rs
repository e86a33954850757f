//! Which certificates a check accepts.

use std::{
    fs, io,
    sync::{Arc, LazyLock, Mutex, PoisonError, Weak},
};

use lb_core::config::{Trust, pem};
use rustc_hash::FxHashMap;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use rustls_native_certs::{ErrorKind, load_native_certs};

use super::failure::Failure;
use crate::secrets::provider;

#[derive(Debug)]
pub struct Verifier {
    /// `None` accepts anything.
    roots: Option<Roots>,
    algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
struct Roots {
    anchors: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Verifier {
    /// Roots are read once for all the probes that use them, and forgotten with the last.
    pub fn shared(trust: &Trust) -> Result<Arc<Self>, Failure> {
        static IN_USE: LazyLock<Mutex<FxHashMap<Trust, Weak<Verifier>>>> =
            LazyLock::new(Mutex::default);
        let mut in_use = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(verifier) = in_use.get(trust).and_then(Weak::upgrade) {
            return Ok(verifier);
        }
        let algorithms = provider().signature_verification_algorithms;
        let verifier = Arc::new(Self { roots: read_roots(trust)?, algorithms });
        in_use.retain(|_, verifier| verifier.strong_count() > 0);
        in_use.insert(trust.clone(), Arc::downgrade(&verifier));
        Ok(verifier)
    }
}

fn read_roots(trust: &Trust) -> Result<Option<Roots>, Failure> {
    let is_shortage = |error: &io::Error| Failure::from(error) == Failure::Inconclusive;
    let (certificates, lack) = match trust {
        Trust::Anyone => return Ok(None),
        Trust::System => {
            let found = load_native_certs();
            let mut kinds = found.errors.iter().map(|error| &error.kind);
            if kinds.any(|it| matches!(it, ErrorKind::Io { inner, .. } if is_shortage(inner))) {
                return Err(Failure::Inconclusive);
            }
            (found.certs, "this host trusts no CA; set ca_file")
        }
        Trust::File { path, .. } => match fs::read(path) {
            Err(error) if is_shortage(&error) => return Err(Failure::Inconclusive),
            file => {
                let found = file.ok().and_then(|file| pem::decode(&file).ok());
                (found.unwrap_or_default(), "ca_file has no usable certificate")
            }
        },
    };
    let mut anchors = RootCertStore::empty();
    anchors.add_parsable_certificates(certificates.iter().cloned());
    if anchors.is_empty() {
        return Err(Failure::Backend(lack.into()));
    }
    Ok(Some(Roots { anchors, certificates }))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Roots { anchors, certificates }) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            match verify_server_cert_signed_by_trust_anchor(&parsed, anchors, chain, now, all) {
                // `openssl req -x509` marks a self-signed certificate as a CA's. webpki refuses
                // that of a server, once it has found the dates to be right.
                Err(Error::InvalidCertificate(CertificateError::Other(_)))
                    if certificates.contains(certificate) => {}
                verdict => verdict?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.roots {
            Some(_) => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

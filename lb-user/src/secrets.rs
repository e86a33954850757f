//! Passwords, what is derived from the key of `[sync]`, and the ciphers of all TLS.

use std::{io, path::Path};

use lb_core::config::{Files, SyncKey, limits, password};
use ring::hkdf;

use crate::config_file::FileSystem;

/// Call it each time, so that a new password takes no reload.
pub fn read_password(path: &Path) -> io::Result<String> {
    let bytes = FileSystem.read(path, limits::PASSWORD_BYTES + 1)?;
    password::decode(&bytes).map_err(io::Error::other)
}

/// Fills `secret` from the key. Those for different purposes tell nothing of each other.
pub fn derive(key: &SyncKey, purpose: &str, secret: &mut [u8]) {
    struct Length(usize);
    impl hkdf::KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }
    let key = hkdf::Salt::new(hkdf::HKDF_SHA256, b"turnout").extract(key.secret());
    key.expand(&[purpose.as_bytes()], Length(secret.len()))
        .and_then(|material| material.fill(secret))
        .expect("HKDF gives up to 8,160 bytes");
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no build tools")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

//! Files of certificates and keys.

use rustls_pki_types::pem::{Error, PemObject};

/// Each block of one kind. The parser alone would skip one that follows a byte order mark.
pub fn decode<T: PemObject>(file: &[u8]) -> Result<Vec<T>, Error> {
    T::pem_slice_iter(encoding_rs::UTF_8.decode(file).0.as_bytes()).collect()
}

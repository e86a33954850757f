//! `hash_seed_file`. No message may quote its content.

use std::path::Path;

use crate::config::{
    Files, Result, Seed, limits,
    syntax::{Value, files::unreadable},
};

pub(crate) const REMEDY: &str = "fill it with `head -c 32 /dev/urandom | base64`";

pub(crate) fn read(named_by: Value, path: &Path, files: &dyn Files) -> Result<Seed> {
    let limit = limits::SEED_BYTES;
    let bytes = files.read(path, limit + 1).map_err(|error| unreadable(named_by, path, &error))?;
    if bytes.len() > limit {
        return Err(named_by.error(format!("is over the limit of {} KiB; {REMEDY}", limit >> 10)));
    }
    let secret = trimmed_secret(&bytes);
    if secret.is_empty() {
        return Err(named_by.error(format!("is an empty file; {REMEDY}")));
    }
    Ok(Seed::from_secret(&secret))
}

/// Balancers must agree on a secret even if an editor saved one's copy differently.
pub(crate) fn trimmed_secret(bytes: &[u8]) -> Vec<u8> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => text.trim().replace("\r\n", "\n").into_bytes(),
        (_, _, true) => bytes.trim_ascii().to_vec(),
    }
}

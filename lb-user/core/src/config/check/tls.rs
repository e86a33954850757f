//! The keys that say whose certificate a check accepts.

use std::net::IpAddr;

use rustls_pki_types::{CertificateDer, ServerName};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::{
    Result, Tls, Trust, limits, pem, split_port,
    syntax::{Table, Value, files::read_named},
};

pub(crate) const KEYS: [&str; 3] = ["server_name", "ca_file", "verify"];
const EXAMPLE: &str = "a name that the certificate is for, such as \"www.example.com\"";

pub(crate) fn read(table: Table, service: IpAddr) -> Result<Tls> {
    let server_name = match (table.get("server_name"), table.get("host")) {
        (Some(name), _) => checked(name, name.nonempty_text(EXAMPLE)?)?,
        (None, Some(host)) => checked(host, split_port(host.nonempty_text(EXAMPLE)?).0)?,
        (None, None) => service.to_string(),
    };
    let trust = match (table.get_or("verify", true, Value::boolean)?, table.get("ca_file")) {
        (true, Some(file)) => read_ca_file(file)?,
        (true, None) => Trust::System,
        (false, None) => Trust::Anyone,
        (false, Some(file)) => return Err(file.error("contradicts verify = false; remove one")),
    };
    Ok(Tls { server_name, trust })
}

fn checked(value: Value, name: &str) -> Result<String> {
    match ServerName::try_from(name) {
        Ok(_) => Ok(name.to_owned()),
        Err(_) => Err(value.error(format!("is not a host name or an address; write {EXAMPLE}"))),
    }
}

fn read_ca_file(value: Value) -> Result<Trust> {
    const REMEDY: &str = "name a file of -----BEGIN CERTIFICATE----- blocks";
    let limit = limits::CA_BYTES;
    let (path, bytes) = read_named(value, limit)?;
    let Some(bytes) = bytes else { return Ok(Trust::File { path, digest: 0 }) };
    if bytes.len() > limit {
        return Err(value.error(format!("is over the limit of {} MiB; {REMEDY}", limit >> 20)));
    }
    match pem::decode::<CertificateDer>(&bytes) {
        Ok(all) if !all.is_empty() => Ok(Trust::File { path, digest: xxh3_64(&bytes) }),
        Ok(_) => Err(value.error(format!("holds no certificate; {REMEDY}"))),
        Err(_) => Err(value.error(format!("is damaged; {REMEDY}"))),
    }
}

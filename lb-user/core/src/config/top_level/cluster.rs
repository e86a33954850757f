//! The `[cluster]` table.

use std::{
    fmt,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::config::{
    Files, Result, limits, password, pem,
    syntax::{
        Table, Value, address,
        files::{Reader, read_named},
        value::checked_name,
        vocabulary,
    },
};

const DEFAULT_LEASE: Duration = Duration::from_secs(5);
/// etcd counts whole seconds, and grants no fewer than two.
const LEASE_SECONDS: RangeInclusive<u64> = 2..=600;
const ETCD_PORT: u16 = 2379;
const ENDPOINT: &str = "an endpoint such as \"https://10.0.0.31:2379\"";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClusterConfig {
    pub name: String,
    pub etcd: Vec<EtcdEndpoint>,
    /// `None` stands for the host's name.
    pub node: Option<String>,
    pub lease: Duration,
    /// `None` trusts what the host does.
    pub ca_file: Option<PathBuf>,
    /// A certificate's file, and its key's.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// A user, and the password's file.
    pub login: Option<(String, PathBuf)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EtcdEndpoint {
    pub host: String,
    pub port: u16,
    pub is_tls: bool,
}

impl fmt::Display for EtcdEndpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { host, port, is_tls } = self;
        let scheme = if *is_tls { "https" } else { "http" };
        match host.contains(':') {
            true => write!(f, "{scheme}://[{host}]:{port}"),
            false => write!(f, "{scheme}://{host}:{port}"),
        }
    }
}

/// Reads that table alone, so a backend's or an operator's file needs nothing else.
pub fn load_cluster(path: &Path, files: &dyn Files) -> Result<ClusterConfig> {
    let document = Reader::new(files).main_file(path)?;
    let entries = document.parse()?;
    let example = "{ name = \"NAME\", etcd = [\"ENDPOINT\", ...] }, or a [cluster] table";
    read(Table::new(&document, &entries, 0).require("cluster", "the file", example)?)
}

/// For a balancer's own file.
pub(crate) fn read_member(root: Table) -> Result<Option<ClusterConfig>> {
    let cluster = root.get("cluster").map(read).transpose()?;
    match root.get("service").or(root.get("include")).filter(|_| cluster.is_some()) {
        None => Ok(cluster),
        Some(services) => Err(services.error(
            "cannot stand beside [cluster], whose members all have the same services; move them \
             to a file of their own, and publish that with `turnout cluster apply`",
        )),
    }
}

fn read(value: Value) -> Result<ClusterConfig> {
    let table = value.as_table().ok_or_else(|| value.wrong_type("a [cluster] table"))?;
    table.allow_only(&vocabulary::CLUSTER)?;
    let name = read_name(table.require("name", "[cluster]", "\"edge\"")?)?;
    let ca_file = table.get("ca_file").map(read_pem::<CertificateDer>).transpose()?;
    let certificate = both(table, ["cert_file", "key_file"], |certificate, key| {
        Ok((read_pem::<CertificateDer>(certificate)?, read_pem::<PrivateKeyDer>(key)?))
    })?;
    let login = both(table, ["user", "password_file"], |user, file| {
        Ok((user.nonempty_text("a user of etcd")?.to_owned(), password::read_path(file)?))
    })?;
    let has_tls_files = ca_file.is_some() || certificate.is_some();
    let list = table.require("etcd", "[cluster]", "[\"https://10.0.0.31:2379\", ...]")?;
    let etcd = list.nonempty_items("list the endpoint of each node of etcd")?.map(|item| {
        match read_endpoint(item, has_tls_files || login.is_some())? {
            endpoint if has_tls_files && !endpoint.is_tls => {
                Err(item.error("would leave the TLS files unused; write https://"))
            }
            endpoint => Ok(endpoint),
        }
    });
    Ok(ClusterConfig {
        name,
        etcd: etcd.collect::<Result<_>>()?,
        node: table.get("node").map(read_name).transpose()?,
        lease: table.get_or("lease", DEFAULT_LEASE, read_lease)?,
        ca_file,
        certificate,
        login,
    })
}

fn both<T>(
    table: Table,
    [first, second]: [&'static str; 2],
    read: impl FnOnce(Value, Value) -> Result<T>,
) -> Result<Option<T>> {
    match (table.get(first), table.get(second)) {
        (Some(first), Some(second)) => read(first, second).map(Some),
        (Some(alone), None) => Err(alone.error(format!("has no use alone; add {second}"))),
        (None, Some(alone)) => Err(alone.error(format!("has no use alone; add {first}"))),
        (None, None) => Ok(None),
    }
}

/// It becomes one part of a key.
fn read_name(value: Value) -> Result<String> {
    match checked_name(value.exact_text("a name in quotes")?) {
        Ok(name) if name.contains('/') => Err(value.error("has a slash; remove it")),
        Ok(name) => Ok(name.to_owned()),
        Err(problem) => Err(value.error(problem)),
    }
}

fn read_lease(value: Value) -> Result<Duration> {
    let lease = value.duration(Duration::ZERO..=limits::GRACE)?;
    if lease.subsec_nanos() == 0 && LEASE_SECONDS.contains(&lease.as_secs()) {
        return Ok(lease);
    }
    let (least, most) = LEASE_SECONDS.into_inner();
    Err(value.error(format!("is not one that etcd grants; write whole seconds, {least} to {most}")))
}

fn read_endpoint(value: Value, is_tls_by_default: bool) -> Result<EtcdEndpoint> {
    let text = value.nonempty_text(ENDPOINT)?;
    let (is_tls, server) = match text.split_once("://") {
        None => (is_tls_by_default, text),
        Some((scheme, server)) if scheme.eq_ignore_ascii_case("https") => (true, server),
        Some((scheme, server)) if scheme.eq_ignore_ascii_case("http") => (false, server),
        Some(_) => return Err(value.error(format!("is not http or https; write {ENDPOINT}"))),
    };
    if text.contains(',') {
        return Err(value.error("holds several entries; write a list, with each in its own quotes"));
    }
    let (host, port) = address::split_server(value, server.trim_end_matches('/'), |text| {
        address::unicast_or_loopback(value, text, ENDPOINT)
    })?;
    Ok(EtcdEndpoint { host: host.to_string(), port: port.unwrap_or(ETCD_PORT), is_tls })
}

/// Only the path is kept, so that a renewed certificate takes no restart.
fn read_pem<T: PemObject>(value: Value) -> Result<PathBuf> {
    match read_named(value, limits::CA_BYTES)? {
        (_, Some(bytes)) if pem::decode::<T>(&bytes).unwrap_or_default().is_empty() => Err(value.error(
            "does not hold what this key needs; name a file of -----BEGIN ...----- blocks, with \
             certificates for ca_file and cert_file, and an unencrypted key for key_file",
        )),
        (path, _) => Ok(path),
    }
}

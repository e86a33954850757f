//! `[sync]`. No message may quote the key.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use super::seed::{REMEDY, trimmed_secret};
use crate::config::{
    At, Result, limits,
    syntax::{
        Value,
        address::{optional_port, refuse_link_local, split_port, unicast},
        files::read_named,
        vocabulary,
    },
};

const DEFAULT_PORT: u16 = 7400;
const EXAMPLE: &str = "an address and port such as \"10.0.0.2:7400\"";

#[derive(Clone, Debug, PartialEq)]
pub struct SyncConfig {
    pub listen: At<SocketAddr>,
    pub key: SyncKey,
    /// This balancer may be among them.
    pub peers: Vec<SocketAddr>,
}

#[derive(Clone, PartialEq)]
pub struct SyncKey(Arc<[u8]>);

impl SyncKey {
    pub(crate) fn of(secret: &[u8]) -> Self {
        Self(secret.into())
    }

    pub fn secret(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for SyncKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SyncKey(..)")
    }
}

pub(crate) fn read(value: Value, is_clustered: bool) -> Result<SyncConfig> {
    let table = value.as_table().ok_or_else(|| value.wrong_type("a [sync] table"))?;
    table.allow_only(&vocabulary::SYNC)?;
    let listen = table.require("listen", "[sync]", "\"0.0.0.0:7400\"")?;
    let listen = listen.locate(address(listen, DEFAULT_PORT, true)?);
    let peers = match is_clustered {
        true => table.get("peers"),
        false => Some(table.require("peers", "[sync]", "[\"10.0.0.2\", \"10.0.0.3\"]")?),
    };
    if let Some(list) = peers.filter(|list| list.items().len() > limits::SYNC_PEERS) {
        return Err(
            list.error(format!("is over the limit of {} peers; list fewer", limits::SYNC_PEERS))
        );
    }
    let peer = |item: Value| match address(item, listen.port(), false)? {
        peer if peer.is_ipv4() == listen.is_ipv4() => Ok(peer),
        _ => Err(item.error("is of another IP family than `listen`; use one family for both")),
    };
    let peers = peers.into_iter().flat_map(Value::items).map(peer).collect::<Result<_>>()?;
    let key = key(table.require("key_file", "[sync]", "\"sync.key\"")?)?;
    Ok(SyncConfig { listen, key, peers })
}

fn address(value: Value, default_port: u16, may_be_any: bool) -> Result<SocketAddr> {
    let (host, port) = split_port(value.nonempty_text(EXAMPLE)?);
    let address = match host.parse::<IpAddr>() {
        // Several instances may share a host.
        Ok(it) if it.is_loopback() || (may_be_any && it.is_unspecified()) => it,
        _ => unicast(value, host, EXAMPLE)?,
    };
    refuse_link_local(value, address)?;
    Ok((address, optional_port(value, port)?.unwrap_or(default_port)).into())
}

fn key(value: Value) -> Result<SyncKey> {
    let (least, most) = limits::SYNC_KEY_BYTES.into_inner();
    let (_, bytes) = read_named(value, most)?;
    let bytes = bytes.expect("[sync] is only ever in a member's own file");
    match trimmed_secret(&bytes) {
        _ if bytes.len() > most => {
            Err(value.error(format!("is over the limit of {most} bytes; {REMEDY}")))
        }
        secret if secret.len() < least => {
            Err(value.error(format!("holds under {least} bytes, which could be guessed; {REMEDY}")))
        }
        secret => Ok(SyncKey::of(&secret)),
    }
}

//! The top-level `http` key.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::config::{
    At, Result,
    syntax::{
        Value,
        address::{self, split_port},
    },
};

const EXAMPLE: &str =
    "an address and a port, such as \"127.0.0.1:9180\", or \"0.0.0.0:9180\" for every network";

pub(crate) fn read(value: Value) -> Result<At<SocketAddr>> {
    let text = value.nonempty_text(EXAMPLE)?;
    if text.contains("://") {
        return Err(value.error(format!("is a URL; write {EXAMPLE}")));
    }
    let (host, port) = split_port(text);
    let address: IpAddr = match host.eq_ignore_ascii_case("localhost") {
        true => Ipv4Addr::LOCALHOST.into(),
        false => (host.parse())
            .map_err(|_| value.error(format!("has no valid IP address; write {EXAMPLE}")))?,
    };
    let port = port.and_then(address::port);
    let port = port.ok_or_else(|| value.error(format!("has no valid port; write {EXAMPLE}")))?;
    Ok(value.locate(SocketAddr::new(address, port)))
}

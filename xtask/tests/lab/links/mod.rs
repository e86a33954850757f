//! Links, routes and neighbours that change or are set wrong, and addresses that are claimed.

pub mod claim;
mod multipath;
mod recovery;
mod settings;

use std::{
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::Result;
use xtask::lab::{Node, wait_until};

/// With this in a service, only Turnout's own watch of the network can notice anything.
pub const NO_CHECKS: &str = "check = 'none'\n";

pub fn connects(client: &Node, service: SocketAddr) -> Result<bool> {
    client.enter(|| Ok(TcpStream::connect_timeout(&service, Duration::from_millis(200)).is_ok()))
}

/// Waits until a connection can be made, and then expects every one to be answered.
pub fn wait_for_service(client: &Node, service: SocketAddr) -> Result<()> {
    wait_until(&format!("{service} answers"), || connects(client, service))?;
    client.spread(service, 5).map(drop)
}

/// Sends a file of many full-sized packets to the only backend, and fetches it again.
pub fn carries_a_file(client: &Node, service: SocketAddr) -> Result<()> {
    let (file, url) = (vec![7; 200_000], format!("http://{service}/files/sample"));
    client.write("/run/lab/sample", &file)?;
    client.curl(&format!("--upload-file /run/lab/sample {url}"))?;
    assert!(client.curl(&url)?.as_bytes() == file, "{service} garbled the file");
    Ok(())
}

/// Whether an offload is on, by the name that `ethtool -k` prints.
pub fn is_on(node: &Node, device: &str, offload: &str) -> Result<bool> {
    Ok(node.run(&format!("ethtool --show-offload {device}"))?.contains(&format!("{offload}: on")))
}

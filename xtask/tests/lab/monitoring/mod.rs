//! What an operator sees: the `http` listener, metrics, `status`, the page and the log.

mod listener;

use anyhow::Result;
use xtask::lab::{INTERFACE, Node};

const HTTP: &str = "127.0.0.1:9180";

fn file(services: &str) -> String {
    format!("interface = '{INTERFACE}'\nmax_flows = 1024\nhttp = '{HTTP}'\n{services}")
}

fn get(node: &Node, path: &str) -> Result<String> {
    node.curl(&format!("http://{HTTP}{path}"))
}

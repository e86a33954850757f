//! What an operator sees: the `http` listener, metrics, `status`, the page and the log.

mod listener;
mod log;
mod members;
mod metrics;
mod page;
mod status;

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{AttachedProgram, Family, INTERFACE, Kind, Node, SERVICE, Subnet, frame};

pub const HTTP: &str = "127.0.0.1:9180";
/// It means something to HTML, to a URL and to Prometheus's format.
const ODD_NAME: &str = r#"<img src=x onerror="pwned=1">&b=%41\ é#"#;

fn file(services: &str) -> String {
    format!("interface = '{INTERFACE}'\nmax_flows = 1024\nhttp = '{HTTP}'\n{services}")
}

fn get(node: &Node, path: &str) -> Result<String> {
    node.curl(&format!("http://{HTTP}{path}"))
}

/// On `port` of the service address, to backends behind the gateway that need not exist.
fn service(name: &str, port: u16, backends: &str) -> String {
    format!(
        "[service.'{name}']\nlisten = '{}:{port}'\nforward = 'ipip'\ncheck = 'none'\n\
         table_size = 251\nbackends = [{backends}]\n",
        SERVICE.v4
    )
}

/// One backend, which is down since nothing listens on its port.
fn failing_service(name: &str, port: u16) -> String {
    let backend = format!("{{ name = '{name}', address = '10.0.0.1:9' }}");
    service(name, port, &backend).replace("'ipip'\ncheck = 'none'", "'dnat'")
}

/// A packet of each of so many flows.
fn send(program: &AttachedProgram, port: u16, flows: u16) -> Result<()> {
    let service: SocketAddr = SERVICE.port(Family::V4, port);
    let client = |nth| Subnet::CLIENTS.host(2).port(Family::V4, 2000 + nth);
    (0..flows)
        .try_for_each(|nth| program.run(&frame(Kind::Ack, client(nth), service, &[])).map(drop))
}

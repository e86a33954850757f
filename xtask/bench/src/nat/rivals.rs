//! The other balancers, each given one TCP service.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use xtask::{
    lab::{Node, Process},
    setup,
};

/// The same translation as `full-nat`, in the kernel, while `work` runs.
pub fn with_nftables<T>(
    balancer: &Node,
    listen: SocketAddr,
    backends: &[SocketAddr],
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let entry =
        |(nth, backend): (_, &SocketAddr)| format!("{nth}: {} . {}", backend.ip(), backend.port());
    let choices = Vec::from_iter(backends.iter().enumerate().map(entry)).join(", ");
    let (address, port, count, source) =
        (listen.ip(), listen.port(), backends.len(), balancer.address.v4);
    let rules = format!(
        "table ip balance {{
            chain choose {{
                type nat hook prerouting priority dstnat
                ip daddr {address} tcp dport {port} \
                    dnat ip to jhash ip saddr . tcp sport mod {count} map {{ {choices} }}
            }}
            chain hide {{
                type nat hook postrouting priority srcnat
                ct status dnat snat to {source}
            }}
        }}\n"
    );
    balancer.write("/run/lab/rules.nft", rules)?;
    balancer.run("nft --file /run/lab/rules.nft")?;
    // A real device verifies checksums for the kernel.
    balancer.set_sysctl("netfilter/nf_conntrack_checksum", 0)?;
    let result = with_routing(balancer, work)?;
    balancer.run("nft delete table ip balance")?;
    Ok(result)
}

pub fn with_routing<T>(balancer: &Node, work: impl FnOnce() -> Result<T>) -> Result<T> {
    balancer.set_sysctl("ipv4/ip_forward", 1)?;
    let result = work()?;
    balancer.set_sysctl("ipv4/ip_forward", 0)?;
    Ok(result)
}

pub fn haproxy(balancer: &Node, port: u16, backends: &[SocketAddr]) -> Result<Process> {
    let server = |(nth, backend)| format!("  server b{nth} {backend}\n");
    let servers: String = backends.iter().enumerate().map(server).collect();
    let config = format!(
        "global\n  nbthread 1\n  maxconn 400\nlisten web\n  mode tcp\n  bind :{port}\n  \
         timeout connect 5s\n  timeout client 1m\n  timeout server 1m\n{servers}"
    );
    balancer.write("/run/lab/haproxy.cfg", config)?;
    balancer.start_server("haproxy -db -f /run/lab/haproxy.cfg", port)
}

pub fn nginx(balancer: &Node, port: u16, backends: &[SocketAddr]) -> Result<Process> {
    let module = setup::nginx_stream_module().context("nginx has no stream module")?;
    let servers: String = backends.iter().map(|backend| format!("server {backend}; ")).collect();
    let config = format!(
        "load_module {module:?}; daemon off; master_process off; user root root;
         pid /run/lab/stream.pid; error_log stderr; events {{ worker_connections 1000; }}
         stream {{ upstream web {{ {servers} }} server {{ listen {port}; proxy_pass web; }} }}"
    );
    balancer.write("/run/lab/stream.conf", config)?;
    balancer.start_server("nginx -e stderr -c /run/lab/stream.conf", port)
}

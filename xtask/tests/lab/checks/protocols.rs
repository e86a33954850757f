//! dnsmasq, tonic and Redis.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{Server, server::TcpIncoming};
use tonic_health::{
    ServingStatus,
    server::{HealthReporter, health_reporter},
};
use xtask::lab::{Lab, Node, Signal, Turnout};

use super::{checked, each_checked, expect, start_expecting};

/// On port 50051.
pub struct HealthServer {
    runtime: Runtime,
    reporter: HealthReporter,
}

impl HealthServer {
    pub fn start(node: &Node) -> Result<Self> {
        Self::start_at(node, Ipv4Addr::UNSPECIFIED)
    }

    pub fn start_at(node: &Node, address: Ipv4Addr) -> Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let incoming = node.enter(|| {
            let _inside = runtime.enter();
            Ok(TcpIncoming::bind((address, 50051).into())?)
        })?;
        let (reporter, service) = health_reporter();
        runtime.spawn(async { Server::builder().serve_with_incoming(service, incoming).await });
        Ok(Self { runtime, reporter })
    }

    fn set(&self, service: &str, status: ServingStatus) {
        self.runtime.block_on(self.reporter.set_service_status(service, status));
    }
}

#[test]
fn grpc_follows_the_status_of_a_server_or_a_service() -> Result<()> {
    let lab = Lab::new(1)?;
    let server = HealthServer::start(&lab.backends[0])?;
    let cases = [
        ("type = 'grpc', port = 50051", "up"),
        ("type = 'grpc', port = 50051, service = 'shop'", "does not know that service"),
    ];
    let turnout = start_expecting(&lab, &cases)?;
    server.set("shop", ServingStatus::Serving);
    server.set("", ServingStatus::NotServing);
    expect(&turnout, 0, "web-1", "grpc port 50051: status NOT_SERVING")?;
    expect(&turnout, 1, "web-1", "up")
}

#[test]
fn dns_judges_the_rcode_by_udp_and_by_tcp() -> Result<()> {
    let lab = Lab::new(1)?;
    let line = "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ \
                --host-record=www.test,10.9.9.9 --txt-record=note.test,hello";
    let server = lab.backends[0].start_server(line, 53)?;
    for listen in ["53", "53/udp"] {
        let mut turnout = Turnout::new(&lab.balancer);
        for (keys, expected) in [
            ("query = 'absent.test'", "rcode NXDOMAIN"),
            ("query = 'www.test'", "up"),
            ("query = 'elsewhere.example'", "rcode REFUSED"),
            ("query = 'note.test txt'", "up"),
            ("query = 'absent.test', rcode = ['noerror', 'nxdomain']", "up"),
            ("rcode = 'noerror'", "rcode REFUSED"),
            ("rise = 1", "up"),
        ] {
            let service = checked(&lab, "dns", listen, &format!("type = 'dns', {keys}"));
            turnout.write(&format!("interface = 'lan0'\n{service}"))?;
            if turnout.id().is_some() { turnout.run("reload").map(drop) } else { turnout.start() }?;
            expect(&turnout, "dns", "web-1", expected)?;
        }
    }
    drop(server);
    let mut turnout = Turnout::new(&lab.balancer);
    turnout.start()?;
    expect(&turnout, "dns", "web-1", "dns port 53: connection refused")
}

#[test]
fn redis_follows_roles_links_and_replicas_without_waiting_for_fall() -> Result<()> {
    let lab = Lab::new(2)?;
    let redis = "redis-server --protected-mode no --save '' --dir /run/lab \
                 --repl-diskless-sync-delay 0 --requirepass hunter2 --masterauth hunter2";
    let primary = lab.backends[0].start_server(redis, 6379)?;
    lab.balancer.write("/run/lab/right", "hunter2\n")?;
    lab.balancer.write("/run/lab/wrong", "hunter3\n")?;
    let follow = format!("{redis} --replicaof {} 6379", lab.backends[0].address.v4);
    let mut replica = lab.backends[1].start_server(&follow, 6379)?;

    let checks = [
        "fall = 1000, password_file = 'right', role = 'primary'",
        "fall = 1000, password_file = 'right', role = 'replica'",
        "fall = 1000, password_file = 'right', role = 'primary', min_replicas = 1, max_lag = '1s'",
        "password_file = 'wrong'",
        "rise = 1",
    ];
    let checks = checks.map(|keys| format!("type = 'redis', port = 6379, {keys}"));
    let turnout = Turnout::started(&lab.balancer, &each_checked(&lab, checks))?;
    for (service, backend, expected) in [
        (0, "web-1", "up"),
        (0, "web-2", "it is a replica, not the primary"),
        (1, "web-1", "it is a primary, not a replica"),
        (1, "web-2", "up"),
        (2, "web-1", "up"),
        (3, "web-1", "it refuses the password"),
        (4, "web-1", "add password_file"),
    ] {
        expect(&turnout, service, backend, expected)?;
    }
    lab.balancer.run("mv /run/lab/right /run/lab/wrong")?;
    expect(&turnout, 3, "web-1", "up")?;

    replica.signal(Signal::SIGSTOP)?;
    expect(&turnout, 2, "web-1", "replicas that keep up: 0, but min_replicas is 1")?;
    replica.signal(Signal::SIGCONT)?;
    expect(&turnout, 2, "web-1", "up")?;
    drop(primary);
    expect(&turnout, 1, "web-2", "its link to the primary is down")?;
    assert!(!(turnout.log() + &turnout.status()?.to_string()).contains("hunter"));
    Ok(())
}

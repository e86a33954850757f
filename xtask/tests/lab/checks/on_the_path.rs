//! The checks that speak a protocol, against servers that listen only on the service's address.

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Turnout};

use super::{FAST, expect, protocols::HealthServer};
use crate::support::farm::service;

#[test]
fn each_protocol_is_spoken_along_the_clients_path() -> Result<()> {
    let (lab, address) = (Lab::new(1)?, SERVICE.v4);
    let backend = &lab.backends[0];
    backend.hold(SERVICE)?;
    let certified = rcgen::generate_simple_self_signed([address.to_string()])?;
    let pem = certified.cert.pem();
    backend.write("/run/lab/site.pem", pem.clone() + &certified.signing_key.serialize_pem())?;
    lab.balancer.write("/run/lab/site.pem", pem)?;
    let site = format!(
        "server {{ listen {address}:443 ssl; ssl_certificate /run/lab/site.pem; \
         ssl_certificate_key /run/lab/site.pem; return 200; }}"
    );
    let dnsmasq = format!(
        "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces \
         --listen-address={address} --host-record=www.test,10.9.9.9"
    );
    let redis = format!("redis-server --protected-mode no --save '' --bind {address}");
    let _grpc = HealthServer::start_at(backend, address)?;
    let _servers =
        [backend.start_nginx_with(&[80], &site)?, backend.spawn(&dnsmasq)?, backend.spawn(&redis)?];

    let checks = [
        ("443", "type = 'https', ca_file = 'site.pem'"),
        ("50051", "type = 'grpc'"),
        ("53/udp", "type = 'dns', query = 'www.test'"),
        ("6379", "type = 'redis', role = 'primary'"),
    ];
    for (forward, outer) in [("l2", Family::V4), ("ipip", Family::V6), ("gue", Family::V4)] {
        let services = checks.iter().zip(0..).map(|((port, check), index)| {
            let listen = format!("{address}:{port}");
            let table = service(&index.to_string(), &listen, forward, &lab.backends, outer);
            format!("{table}check = {{ {check}, {FAST} }}\n")
        });
        let file = format!("interface = 'lan0'\n{}", services.collect::<String>());
        let turnout = Turnout::started(&lab.balancer, &file)?;
        (0..checks.len()).try_for_each(|index| expect(&turnout, index, "web-1", "up"))?;
        // Or the next would begin with these verdicts.
        turnout.run("detach")?;
    }
    Ok(())
}

//! Files that nothing can be shared in: no two services have the same pool, and weights are uneven.

use std::{fmt::Write, net::IpAddr};

use xtask::lab::INTERFACE;

use crate::workload::Workload;

const ADDRESSES: Workload = Workload::ONE_SERVICE;
const SCHEDULERS: [&str; 9] = [
    "maglev",
    "ring",
    "modulo",
    "slots",
    "round-robin",
    "random",
    "least-conn",
    "two-choices",
    "failover",
];
const FORWARDS: [&str; 5] = ["ipip", "gue", "gre", "full-nat", "dnat"];

#[derive(Clone, Copy)]
pub struct Shape {
    pub services: u32,
    /// In each service, as are the next two.
    pub backends: u32,
    pub listens: u32,
    pub keys: &'static str,
    /// Services take turns at the schedulers, and at the ways of forwarding that pass a router.
    pub is_mixed: bool,
    /// Of a comment after each backend.
    pub padding: usize,
}

impl Shape {
    pub const fn of(services: u32, backends: u32) -> Self {
        Self { services, backends, listens: 1, keys: "check = 'none'", is_mixed: false, padding: 0 }
    }

    /// The first backend of every service. Each of the others is in one alone.
    pub fn common_backend() -> IpAddr {
        ADDRESSES.backend(0)
    }

    pub fn first_listen() -> String {
        format!("{}:80", ADDRESSES.service(0))
    }

    /// With only its services and backends.
    pub fn for_nginx(&self) -> String {
        let service = |service| {
            let ids = (0..self.backends).map(|nth| service * self.backends + nth);
            let servers: String =
                ids.map(|id| format!("server {}:80;\n", ADDRESSES.backend(id))).collect();
            format!(
                "upstream s{service} {{\n{servers}}}\n\
                 server {{ listen {}:80; proxy_pass s{service}; }}\n",
                ADDRESSES.service(service)
            )
        };
        format!("stream {{\n{}}}\n", (0..self.services).map(service).collect::<String>())
    }

    /// Files of different `edition` differ in one weight.
    pub fn file(&self, edition: u16) -> String {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut file, comment) =
            (format!("interface = '{INTERFACE}'\n"), "#".repeat(self.padding));
        for service in 0..self.services {
            let turn = if self.is_mixed { service as usize } else { 0 };
            let (scheduler, forward) =
                (SCHEDULERS[turn % SCHEDULERS.len()], FORWARDS[turn % FORWARDS.len()]);
            let listen = |nth| format!("{}:80", ADDRESSES.service(service * self.listens + nth));
            let listens: Vec<_> = (0..self.listens).map(listen).collect();
            let _ = writeln!(
                file,
                "[service.s{service}]\nlisten = {listens:?}\nforward = '{forward}'\n\
                 scheduler = '{scheduler}'\n{}\nbackends = [",
                self.keys
            );
            for nth in 0..self.backends {
                let id = if nth == 0 { 0 } else { service * self.backends + nth };
                let weight = if scheduler == "slots" { 1 } else { random.u16(1..=100) }
                    + if service + nth == 0 { edition } else { 0 };
                let address = ADDRESSES.backend(id);
                let _ = writeln!(file, "{{ address = '{address}', weight = {weight} }},{comment}");
            }
            file.push_str("]\n");
        }
        file
    }
}

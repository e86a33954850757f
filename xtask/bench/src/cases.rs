//! The kinds of work whose cost for each packet is measured.

use std::time::Duration;

use xtask::lab::Family;

use crate::workload::{Payload, Workload};

pub struct Case {
    pub name: &'static str,
    pub workload: Workload,
    /// With 0, every packet is a SYN from a new client.
    pub flows: u32,
    /// In each round.
    pub packets: u32,
    /// After each round.
    pub pause: Duration,
    /// Whether a tenth of the backends lose their weight once the flows are open.
    pub moving: bool,
    /// Whether Turnout gets the backends' packets. Katran sees none, and keeps the clients'.
    pub replies: bool,
    /// Whether a program that only writes a fixed header takes Turnout's place.
    pub bare: bool,
}

const fn case(name: &'static str, flows: u32, workload: Workload) -> Case {
    Case {
        name,
        workload,
        flows,
        packets: 500_000,
        pause: Duration::ZERO,
        moving: false,
        replies: false,
        bare: false,
    }
}

/// SYNs from new clients, but too few to fill the flow table, or for Katran to stop recording them.
const fn opening(name: &'static str, workload: Workload) -> Case {
    Case { packets: 20_000, pause: Duration::from_millis(180), ..case(name, 0, workload) }
}

const fn with(keys: &'static str) -> Workload {
    Workload { keys, ..ONE }
}

const fn metrics(keys: &'static str, length: usize) -> Workload {
    Workload { udp: true, payload: Payload::Metric(length), ..with(keys) }
}

const ONE: Workload = Workload::ONE_SERVICE;
const TRACKED: Workload = with("track = 'always'");
const RING: Workload = with("scheduler = 'ring'");
const MODULO: Workload = with("scheduler = 'modulo'");
const SLOTS: Workload = with("scheduler = 'slots'");
const CLIENT: Workload = with("hash = 'client'");
const ROUND_ROBIN: Workload = with("scheduler = 'round-robin'");
const RANDOM: Workload = with("scheduler = 'random'");
const LEAST_CONN: Workload = with("scheduler = 'least-conn'");
const TWO_CHOICES: Workload = with("scheduler = 'two-choices'");
const STICKY: Workload = with("sticky = '10m'");
const EACH_IN_TURN: &str = "scheduler = 'round-robin'\nidle_timeout = { udp = '0s' }";
const KEY: &str = "hash = { until = ':' }";
const REDIS_KEY: &str = "hash = { until = ':' }\nscheduler = 'slots'";

pub const CASES: &[Case] = &[
    case("hot", 1000, ONE),
    Case { bare: true, ..case("bare", 1000, ONE) },
    case("million", 1_000_000, ONE),
    case("flood", 0, ONE),
    case("ipv6", 1000, Workload { family: Family::V6, ..ONE }),
    case("udp", 100_000, Workload { udp: true, ..ONE }),
    case("range", 1000, Workload { ports: "1-1000", ..ONE }),
    case("l2", 1000, Workload { forward: "l2", ..ONE }),
    case("gue", 1000, Workload { forward: "gue", ..ONE }),
    case("gue-ipv6", 1000, Workload { forward: "gue", family: Family::V6, ..ONE }),
    case("gre", 1000, Workload { forward: "gre", ..ONE }),
    case("backends", 100_000, Workload { backends: 1000, ..ONE }),
    case("dozens", 100_000, Workload { services: 36, ..ONE }),
    case("services", 1_000_000, Workload { services: 500, ..ONE }),
    case("distinct", 1_000_000, Workload { services: 500, backends: 97, ..ONE }),
    Case { moving: true, ..case("moving", 1_000_000, ONE) },
    case("tracked-hot", 1000, TRACKED),
    case("tracked-ipv6", 1000, Workload { family: Family::V6, ..TRACKED }),
    case("tracked", 1_000_000, TRACKED),
    case("tracked-flood", 0, TRACKED),
    opening("tracked-new", TRACKED),
    case("ring", 1000, RING),
    opening("ring-new", RING),
    case("modulo", 1000, MODULO),
    opening("modulo-new", MODULO),
    case("slots", 1000, SLOTS),
    opening("slots-new", SLOTS),
    case("client", 1000, CLIENT),
    opening("client-new", CLIENT),
    case("round-robin", 1000, ROUND_ROBIN),
    case("round-robin-million", 1_000_000, ROUND_ROBIN),
    opening("round-robin-new", ROUND_ROBIN),
    case("random", 1000, RANDOM),
    case("random-million", 1_000_000, RANDOM),
    opening("random-new", RANDOM),
    case("least-conn", 1000, LEAST_CONN),
    case("least-conn-million", 1_000_000, LEAST_CONN),
    opening("least-conn-new", LEAST_CONN),
    case("two-choices", 1000, TWO_CHOICES),
    case("two-choices-million", 1_000_000, TWO_CHOICES),
    opening("two-choices-new", TWO_CHOICES),
    case("sticky", 1000, STICKY),
    case("sticky-million", 1_000_000, STICKY),
    opening("sticky-new", STICKY),
    opening("least-conn-1000-new", Workload { backends: 1000, ..LEAST_CONN }),
    case("round-robin-each", 1000, Workload { udp: true, ..with(EACH_IN_TURN) }),
    case("key-8", 1000, metrics(KEY, 8)),
    case("key-32", 1000, metrics(KEY, 32)),
    case("key-256", 1000, metrics(KEY, 256)),
    case("redis-key-8", 1000, metrics(REDIS_KEY, 8)),
    case("redis-key-32", 1000, metrics(REDIS_KEY, 32)),
    case("redis-key-256", 1000, metrics(REDIS_KEY, 256)),
    case(
        "quic",
        1000,
        Workload { udp: true, payload: Payload::Quic, ..with("quic_lb = { id_length = 2 }") },
    ),
    case("nat-hot", 1000, Workload::NAT),
    case("nat-ipv6", 1000, Workload { family: Family::V6, ..Workload::NAT }),
    case("dnat", 1000, Workload { forward: "dnat", ..ONE }),
    case("nat-million", 1_000_000, Workload::NAT),
    Case { replies: true, ..case("nat-replies", 1_000_000, Workload::NAT) },
    case("nat-flood", 0, Workload::NAT),
];

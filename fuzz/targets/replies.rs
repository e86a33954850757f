//! Whatever backends answer to checks gives a share within the whole, and no false primary.
#![no_main]

use std::sync::LazyLock;

use lb_core::{
    checks::{
        replies::{load::Load, redis},
        tracker::{Outcome, Tracker},
    },
    config::{self, Check, RedisCheck, RedisRole},
    table::Portion,
};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let file = "interface = 'lan0'\n[service.a]\nlisten = '192.0.2.1:80'\nforward = 'l2'\n\
        backends = '10.0.0.1'\ncheck = 'http'";
    Check::clone(&config::parse(file).unwrap().services[0].checks[0])
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut tracker = Tracker::new(&CHECK, None);
    for header in bytes.split(|byte| *byte == b'\n') {
        let load = Load::parse(header);
        if let Some(health) = tracker.record(Outcome::Pass(load)) {
            assert!(health.is_up() && health.portion() <= Portion::WHOLE, "{health:?}");
            assert!(health.portion().is_any() || load == Load::Draining);
        }
    }

    let info = String::from_utf8_lossy(bytes);
    let passes = |role, min_replicas| {
        let check = RedisCheck { role: Some(role), min_replicas, ..RedisCheck::default() };
        redis::fault(&check, &info).is_none()
    };
    if passes(RedisRole::Primary, 0) {
        assert!(info.contains("role:master") && !passes(RedisRole::Replica, 0));
    }
    assert!(!passes(RedisRole::Primary, info.matches("state=online").count() as u32 + 1));
});

//! The Prometheus metrics. `docs/monitoring.md` lists them, and a test keeps it complete.

use std::{collections::BTreeMap, fmt::Display};

use super::exposition::{Exposition, Labels};
use crate::{
    config::Endpoint,
    state::Condition,
    status::{BackendStatus, ServiceStatus, Status},
};

pub fn metrics(status: &Status) -> String {
    let mut out = Exposition::default();
    host(&mut out, status);
    interfaces(&mut out, status);
    super::members::metrics(&mut out, status);
    let services: Vec<_> = (status.services.iter())
        .map(|service| (Labels::default().with("service", &service.name), service))
        .collect();
    self::services(&mut out, &services);
    backends(&mut out, &services);
    out.0
}

fn host(out: &mut Exposition, status: &Status) {
    let none = Labels::default();
    let version = none.with("version", env!("CARGO_PKG_VERSION"));
    out.add("build_info", "Always 1, with the release as a label.", [(version, 1)]);
    out.add_one("healthy", "Whether /healthz answers 200.", u8::from(status.unfit().is_none()));
    let packets = &status.packets;
    let outcomes = [
        ("forwarded", packets.forwarded),
        ("answered", packets.answered),
        ("passed", packets.passed),
        ("dropped", packets.dropped),
    ];
    out.add(
        "packets_total",
        "Frames that arrived, by what became of them.",
        outcomes.map(|(outcome, count)| (none.with("outcome", outcome), count)),
    );
    out.add("drops_total", "Dropped packets of no service.", by("reason", &none, &status.drops));
    let flows = &status.flow_table;
    out.add_one("flow_table_entries", "Entries at the last sweep.", flows.entries);
    out.add_one("flow_table_capacity", "Entries that the tables of flows have.", flows.capacity);
}

fn interfaces(out: &mut Exposition, status: &Status) {
    let all = || {
        let interfaces = status.interfaces.iter();
        interfaces
            .map(|interface| (Labels::default().with("interface", &interface.name), interface))
    };
    out.add(
        "interface_info",
        "Always 1, with the XDP mode as a label: native, generic or detached.",
        all().map(|(labels, interface)| (labels.with("xdp", &interface.xdp), 1)),
    );
    out.add(
        "interface_warnings",
        "Settings that lose traffic.",
        all().map(|(labels, interface)| (labels, interface.warnings.len())),
    );
    out.add(
        "interface_driver_errors_total",
        "Frames that a driver lost after the program returned.",
        all().flat_map(|(labels, interface)| by("counter", &labels, &interface.driver_errors)),
    );
}

fn services(out: &mut Exposition, all: &[(Labels, &ServiceStatus)]) {
    out.add(
        "service_info",
        "Always 1, with the way of forwarding and the scheduler as labels.",
        all.iter().map(|(labels, it)| {
            (labels.with("forward", it.forward.name()).with("scheduler", it.scheduler.name()), 1)
        }),
    );
    out.add(
        "service_backends",
        "Backends in each state.",
        all.iter().flat_map(|(labels, service)| {
            Condition::ALL.map(|state| (labels.with("state", state.name()), service.count(state)))
        }),
    );
    out.add(
        "service_drops_total",
        "Dropped packets.",
        all.iter().flat_map(|(labels, service)| by("reason", labels, &service.drops)),
    );
    let mut add = |name, help, value: fn(&ServiceStatus) -> u64| {
        out.add(name, help, each(all, value));
    };
    add("service_up", "Whether min_up backends are healthy.", |it| {
        (it.state == Condition::Up).into()
    });
    add("service_failed_lookups", "Host names and sentinels that give no answer.", |it| {
        it.failed_lookups.len() as u64
    });
    add("service_moving_slots", "Slots that are changing backend.", |it| it.moving_slots as u64);
    add("service_held_slots", "Slots that have changed backend and still have flows.", |it| {
        it.held_slots as u64
    });
    add("service_waiting_slots", "Moving slots that a full flow table delays.", |it| {
        it.waiting_slots as u64
    });
    add("service_tracked_flows", "Flows with an entry at the last sweep.", |it| it.tracked_flows);
    add("service_failed_records_total", "Packets whose flow found no room.", |it| {
        it.failed_records
    });
    add("service_reply_packets_total", "Packets that NAT sent back to clients.", |it| it.replies);
    add("service_missing_keys_total", "Datagrams without the payload key.", |it| it.missing_keys);
    add("service_long_keys_total", "Datagrams whose key was cut short.", |it| it.long_keys);
}

fn backends(out: &mut Exposition, services: &[(Labels, &ServiceStatus)]) {
    // The name alone may be that of both a backend and the one that it replaces.
    let label = |service: &Labels, backend: &BackendStatus| {
        let endpoint = Endpoint { address: backend.address, port: backend.port };
        service.with("backend", &backend.name).with("address", &endpoint.to_string())
    };
    let all: &[_] = &Vec::from_iter(services.iter().flat_map(|(labels, service)| {
        service.backends.iter().map(move |backend| (label(labels, backend), backend))
    }));
    out.add(
        "backend_up",
        "0 while it is down, and 1 while it is up or out of rotation on purpose.",
        each(all, |it| u8::from(it.state != Condition::Down)),
    );
    out.add("backend_share_ratio", "Its part of the service's slots.", each(all, |it| it.share));
    out.add(
        "backend_flows",
        "Live connections if the scheduler counts them, and otherwise tracked flows.",
        each(all, BackendStatus::flows),
    );
    out.add("backend_packets_total", "Clients' packets sent to it.", each(all, |it| it.packets));
    out.add("backend_bytes_total", "Those packets' IP lengths.", each(all, |it| it.bytes));
}

fn each<'a, T, V: Display>(
    all: &'a [(Labels, &T)],
    value: impl Fn(&T) -> V,
) -> impl Iterator<Item = (&'a Labels, V)> {
    all.iter().map(move |(labels, it)| (labels, value(it)))
}

fn by(label: &str, labels: &Labels, counts: &BTreeMap<String, u64>) -> Vec<(Labels, u64)> {
    counts.iter().map(|(key, count)| (labels.with(label, key), *count)).collect()
}

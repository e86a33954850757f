//! The status as text for people.

use std::{collections::BTreeMap, time::SystemTime};

use lb_common::key;
use lb_core::{
    state::Condition,
    status::{BackendStatus, InterfaceStatus, PacketStatus, SHORTAGES, ServiceStatus, Status},
    sync::{PeerState, PeerStatus, SyncStatus},
    text::{count, printable},
};

use super::units::{age, bits, short};
use crate::cli::{
    paint::{BAD, DOUBTFUL, FAINT, GOOD, STRONG},
    render::percent,
    table::table,
};

pub fn status(status: &Status, now: SystemTime) -> String {
    let services = status.services.iter().map(|it| service(it, now));
    [host(status)].into_iter().chain(services).collect::<Vec<_>>().join("\n\n")
}

fn host(status: &Status) -> String {
    let mut lines: Vec<_> = status.interfaces.iter().map(interface).collect();
    if status.standing.table.is_some() || !status.standing.serving {
        lines.push(
            if status.standing.serving { GOOD } else { BAD }.paint(status.standing.to_string()),
        );
    }
    if let Some(cluster) = &status.cluster {
        lines.push(
            if cluster.connected && cluster.tables_agree { GOOD } else { BAD }.paint(cluster),
        );
        lines.extend(
            cluster.problems.iter().map(|it| DOUBTFUL.paint(format!("  {}", printable(it)))),
        );
    }
    let (flows, rate) = (&status.flow_table, status.rate);
    lines.push(format!(
        "traffic: {} packets/s, {} bit/s, {} drops/s",
        short(rate.packets),
        bits(rate.bytes),
        short(rate.dropped)
    ));
    let PacketStatus { received, forwarded, answered, passed, dropped } = status.packets;
    lines.push(format!(
        "packets: {received} received, {forwarded} forwarded, {answered} answered, {passed} passed, \
         {dropped} dropped"
    ));
    lines.extend(drops(&status.drops));
    lines.push(format!("flow table: {} of {} entries", flows.entries, flows.capacity));
    lines.extend(status.sync.iter().flat_map(sync));
    lines.join("\n")
}

fn sync(sync: &SyncStatus) -> Vec<String> {
    let waiting = if sync.ready { "" } else { ", waiting for the peers' flows" };
    let mut lines = vec![format!("sync on {}: {} entries sent{waiting}", sync.listen, sync.sent)];
    for PeerStatus { address, state, reason, received, unstored } in &sync.peers {
        let paint = match state {
            PeerState::Synced => GOOD,
            PeerState::Connecting | PeerState::Copying => DOUBTFUL,
            _ => BAD,
        };
        let note = reason.clone().unwrap_or_else(|| format!("{received} entries received"));
        lines.push(format!("  peer {address}: {}, {note}", paint.paint(state.name())));
        if *unstored > 0 {
            lines.push(DOUBTFUL.paint(format!("    {unstored} found no room; raise `max_flows`")));
        }
    }
    let refusal = |host| BAD.paint(format!("  refused {host}, which has the wrong key"));
    lines.extend(sync.wrong_key_from.iter().map(refusal));
    lines
}

fn drops(drops: &BTreeMap<String, u64>) -> Option<String> {
    let seen = drops.iter().filter(|(_, packets)| **packets > 0);
    let seen: Vec<_> = seen.map(|(reason, packets)| format!("{reason} {packets}")).collect();
    (!seen.is_empty()).then(|| DOUBTFUL.paint(format!("drops: {}", seen.join(", "))))
}

fn interface(interface: &InterfaceStatus) -> String {
    let InterfaceStatus { name, xdp, attached_to, warnings, driver_errors } = interface;
    let below = attached_to.iter().find(|device| *device != name);
    let below = below.map(|device| format!(", on {device}")).unwrap_or_default();
    let mode = if attached_to.is_some() { GOOD } else { BAD }.paint(xdp);
    let mut lines = vec![format!("interface {}: {mode}{below}", STRONG.paint(name))];
    lines.extend(warnings.iter().map(|warning| DOUBTFUL.paint(format!("  warning: {warning}"))));
    lines.extend(drops(driver_errors).map(|errors| format!("  driver's {errors}")));
    lines.join("\n")
}

fn state(state: Condition) -> String {
    let paint = match state {
        Condition::Up => GOOD,
        Condition::Down => BAD,
        Condition::Draining => DOUBTFUL,
        Condition::Drained => FAINT,
    };
    paint.paint(state.name())
}

fn service(service: &ServiceStatus, now: SystemTime) -> String {
    let ServiceStatus { name, moving_slots, held_slots, waiting_slots, rate, .. } = service;
    let mut lines = vec![
        format!(
            "service {} on {}: {}, {}, {}, {} packets/s, {} bit/s",
            STRONG.paint(name),
            service.listen.join(", "),
            state(service.state),
            service.scheduler.name(),
            service.forward.name(),
            short(rate.packets),
            bits(rate.bytes),
        ),
        backends(service, now),
    ];
    lines.extend(service.failed_lookups.iter().map(|failure| BAD.paint(printable(failure))));
    if moving_slots + held_slots > 0 {
        lines.push(format!("slots: {moving_slots} moving, {held_slots} held"));
    }
    if *waiting_slots > 0 {
        let slots = count(*waiting_slots, "slot");
        lines.push(DOUBTFUL.paint(format!(
            "{slots} had to wait for room in the flow table; if that goes on, raise `max_flows`"
        )));
    }
    if service.missing_keys + service.long_keys > 0 {
        let ServiceStatus { missing_keys, long_keys, .. } = service;
        lines
            .push(format!("keys: {missing_keys} missing, {long_keys} over {} bytes", key::LONGEST));
    }
    lines.extend(drops(&service.drops));
    for (reason, remedy) in SHORTAGES {
        if service.drops.get(reason.name()).is_some_and(|refused| *refused > 0) {
            lines.push(BAD.paint(format!("new flows were refused: {remedy}")));
        }
    }
    lines.join("\n")
}

fn backends(service: &ServiceStatus, now: SystemTime) -> String {
    let rows = service.backends.iter().map(|backend| {
        let since = humantime::parse_rfc3339(&backend.since).unwrap_or(now);
        [
            backend.name.clone(),
            state(backend.state),
            age(now.duration_since(since).unwrap_or_default()),
            backend.weight.to_string(),
            percent(backend.share),
            backend.actual_share.map_or_else(|| "-".to_owned(), percent),
            backend.flows().to_string(),
            short(backend.rate.packets),
            bits(backend.rate.bytes),
            note(service, backend),
        ]
    });
    let flows = if service.scheduler.counts_connections() { "LIVE" } else { "TRACKED" };
    let header =
        ["BACKEND", "STATE", "FOR", "WEIGHT", "SHARE", "ACTUAL", flows, "PKT/S", "BIT/S", ""];
    table(header, &[2, 3, 4, 5, 6, 7, 8], rows)
}

fn note(service: &ServiceStatus, backend: &BackendStatus) -> String {
    match &backend.reason {
        Some(reason) => printable(reason),
        None if let Some(why) = &backend.suspicion => {
            format!("fails its check from here: {}", printable(why))
        }
        None if backend.removed => "no longer listed".to_owned(),
        None if 0.0 < backend.portion && backend.portion < 1.0 => {
            format!("takes {} of its share", percent(backend.portion))
        }
        None if service.primary.as_ref() == Some(&backend.name) => "primary".to_owned(),
        None if backend.backup => "backup".to_owned(),
        None => String::new(),
    }
}

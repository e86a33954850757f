//! Reports as text for people.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use lb_common::key;
use lb_core::{
    flows::FlowList,
    state::{Migration, Plan},
    status::{InterfaceStatus, PacketStatus, SHORTAGES, ServiceStatus, Status},
};

use crate::text::count;

/// `numeric` are the columns that align to the right.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    numeric: &[usize],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if numeric.contains(&index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn drops(drops: &BTreeMap<String, u64>) -> Option<String> {
    let seen = drops.iter().filter(|(_, packets)| **packets > 0);
    let seen: Vec<_> = seen.map(|(reason, packets)| format!("{reason} {packets}")).collect();
    (!seen.is_empty()).then(|| format!("drops: {}", seen.join(", ")))
}

pub fn status(status: &Status) -> String {
    let mut host: Vec<_> = status.interfaces.iter().map(interface).collect();
    let flows = &status.flow_table;
    host.push(format!("flow table: {} of {} entries", flows.entries, flows.capacity));
    let PacketStatus { received, forwarded, answered, passed, dropped } = status.packets;
    host.push(format!(
        "packets: {received} received, {forwarded} forwarded, {answered} answered, {passed} passed, \
         {dropped} dropped"
    ));
    host.extend(drops(&status.drops));
    let sections = [host.join("\n")].into_iter().chain(status.services.iter().map(service));
    sections.collect::<Vec<_>>().join("\n\n")
}

fn interface(interface: &InterfaceStatus) -> String {
    let InterfaceStatus { name, xdp, attached_to, warnings, driver_errors } = interface;
    let below = attached_to.iter().find(|device| *device != name);
    let below = below.map(|device| format!(", on {device}")).unwrap_or_default();
    let mut lines = vec![format!("interface {name}: {xdp}{below}")];
    lines.extend(warnings.iter().map(|warning| format!("  warning: {warning}")));
    lines.extend(drops(driver_errors).map(|errors| format!("  driver's {errors}")));
    lines.join("\n")
}

fn service(service: &ServiceStatus) -> String {
    let ServiceStatus { name, moving_slots, held_slots, waiting_slots, .. } = service;
    let rows = service.backends.iter().map(|backend| {
        let partial = format!("takes {} of its share", percent(backend.portion));
        let note = (backend.reason.as_deref())
            .or(backend.removed.then_some("no longer listed"))
            .or((0.0 < backend.portion && backend.portion < 1.0).then_some(&partial))
            .or((service.primary.as_ref() == Some(&backend.name)).then_some("primary"))
            .or(backend.backup.then_some("backup"));
        [
            backend.name.clone(),
            backend.state.name().to_owned(),
            backend.weight.to_string(),
            percent(f64::from(backend.slots) / service.table_size as f64),
            backend.connections.unwrap_or(backend.tracked_flows).to_string(),
            backend.packets.to_string(),
            backend.bytes.to_string(),
            note.unwrap_or_default().to_owned(),
        ]
    });
    let flows = if service.scheduler.counts_connections() { "LIVE" } else { "TRACKED" };
    let header = ["BACKEND", "STATE", "WEIGHT", "SHARE", flows, "PACKETS", "BYTES", ""];
    let mut lines = vec![
        format!(
            "service {name} on {}: {}, {}",
            service.listen.join(", "),
            service.state.name(),
            service.scheduler.name()
        ),
        table(header, &[2, 3, 4, 5, 6], rows),
    ];
    lines.extend(service.failed_lookups.iter().cloned());
    if moving_slots + held_slots > 0 {
        lines.push(format!("slots: {moving_slots} moving, {held_slots} held"));
    }
    if *waiting_slots > 0 {
        let slots = count(*waiting_slots, "slot");
        lines.push(format!(
            "{slots} had to wait for room in the flow table; if that goes on, raise `max_flows`"
        ));
    }
    if service.missing_keys + service.long_keys > 0 {
        let ServiceStatus { missing_keys, long_keys, .. } = service;
        lines
            .push(format!("keys: {missing_keys} missing, {long_keys} over {} bytes", key::LONGEST));
    }
    lines.extend(drops(&service.drops));
    for (reason, remedy) in SHORTAGES {
        if service.drops.get(reason.name()).is_some_and(|refused| *refused > 0) {
            lines.push(format!("new flows were refused: {remedy}"));
        }
    }
    lines.join("\n")
}

pub fn plan(plan: &Plan) -> String {
    let mut lines = plan.changes.clone();
    for service in &plan.services {
        lines.push(format!(
            "service {}: {} of its slots would move",
            service.name,
            percent(service.moved_share)
        ));
        lines.extend(service.changes.iter().map(|change| format!("  {change}")));
        if let Some(slots) = &service.uncovered_slots {
            lines.push(format!("  no backend has slots {slots}, so `reload` refuses the file"));
        }
        lines.extend(service.migration.iter().flat_map(migration));
        if service.needs_force {
            lines.push(
                "  this breaks its live connections, so it needs `reload --force`".to_owned(),
            );
        }
    }
    if lines.is_empty() { "nothing would change".to_owned() } else { lines.join("\n") }
}

fn migration(migration: &Migration) -> Vec<String> {
    let slots = count(migration.moved_slots, "slot");
    let mut lines = vec![format!("  the smallest migration to an even spread moves {slots}:")];
    let moves = migration.moves.iter();
    lines.extend(moves.map(|it| format!("    {} from {} to {}", it.slots, it.from, it.to)));
    lines.push("  to make it, give the backends these ranges:".to_owned());
    let backends = migration.backends.iter();
    lines.extend(backends.map(|it| format!("    slots = \"{}\"  # {}", it.slots, it.name)));
    lines
}

pub fn flows(list: &FlowList) -> String {
    let total = count(list.total, "tracked flow");
    if list.flows.is_empty() {
        return total;
    }
    let rows = list.flows.iter().map(|flow| {
        [
            flow.service.clone(),
            flow.client.to_string(),
            format!("{}/{}", flow.address, flow.protocol.name()),
            flow.backend.clone(),
            flow.state.clone(),
            flow.source.map(|source| source.to_string()).unwrap_or_default(),
            format!("{}s", flow.expires_in_seconds),
        ]
    });
    let header = ["SERVICE", "CLIENT", "ADDRESS", "BACKEND", "STATE", "NAT SOURCE", "EXPIRES"];
    let cut_short = if list.flows.len() < list.total { "; raise --limit to see all" } else { "" };
    format!("{}\n{total}{cut_short}", table(header, &[6], rows))
}

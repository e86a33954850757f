//! Reports as text for people.

use lb_core::{flows::FlowList, plan::Plan, state::Migration, text::count};

use super::table::table;

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

pub fn plan(plan: &Plan) -> String {
    let mut lines = plan.changes.clone();
    lines.extend(plan.breakages.iter().map(|it| format!("{it}, so it needs `reload --force`")));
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

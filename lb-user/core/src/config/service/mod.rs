//! One `[service.NAME]` table.

mod backend;
mod listen;
mod quic;
mod scheduling;
pub(super) mod sentinel;
pub(super) mod slots;
mod table_size;

use std::time::Duration;

use ipnet::IpNet;
use rustc_hash::FxHashSet;

use super::{
    Forward, Hash, IdleTimeout, Result, Scheduler, ServiceConfig, Track, check, limits,
    syntax::{Table, Value, address, vocabulary},
};

const DEFAULT_IDLE_TIMEOUT: IdleTimeout =
    IdleTimeout { tcp: Duration::from_mins(15), udp: Duration::from_secs(30) };
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_hours(1);
const DEFAULT_DOWN_GRACE: Duration = Duration::from_secs(10);
const MODES_EXAMPLE: &str = r#""full-nat", "dnat", "l2", "ipip", "gue" or "gre""#;

pub(crate) fn read(name: &str, table: Table) -> Result<ServiceConfig> {
    refuse_dotted_name(name, table)?;
    table.allow_only(&vocabulary::SERVICE)?;
    let owner = format!("service {name:?}");

    let listens = table
        .require("listen", &owner, "\"ADDRESS:PORT\"")?
        .nonempty_items("list at least one address and port")?
        .map(|item| listen::read(item).map(|listen| item.locate(listen)))
        .collect::<Result<Vec<_>>>()?;
    let forward = read_forward(table.require("forward", &owner, MODES_EXAMPLE)?)?;
    let sentinel = sentinel::read(table, forward, &listens)?;
    let quic_id_length =
        table.get("quic_lb").map(|value| quic::read_id_length(value, &listens)).transpose()?;
    let scheduler = scheduling::read_scheduler(table, sentinel.as_ref().map(|it| it.role))?;
    let hash =
        table.get_or("hash", Hash::Flow, |it| scheduling::read_hash(it, scheduler, &listens))?;
    let sticky = scheduling::read_sticky(table, hash)?;
    let backends = match &sentinel {
        Some(sentinel) => vec![sentinel.template.clone()],
        None => {
            let list = table.require("backends", &owner, "[\"ADDRESS\", ...]")?;
            backend::read_all(name, list, forward, scheduler, quic_id_length)?
        }
    };
    if forward == Forward::Dnat {
        backend::require_one_family(&backends, &listens)?;
    }
    let is_failover = scheduler == Scheduler::Failover;
    let targets = check::Targets { listens: &listens, backends: &backends, is_failover };
    let weighted = backends.iter().filter(|backend| backend.weight > 0).count();
    let grace = |value: Value| value.duration(Duration::ZERO..=limits::GRACE);

    Ok(ServiceConfig {
        name: name.to_owned(),
        scheduler,
        hash,
        sticky,
        min_up: table.get_or("min_up", 1, |it| scheduling::read_min_up(it, &backends))?,
        when_down: scheduling::read_when_down(table, scheduler, sentinel.is_some())?,
        withdraws: scheduling::read_withdraws(table),
        slow_start: table.get_or("slow_start", None, scheduling::read_optional)?,
        table_size: table_size::read(table.get("table_size"), scheduler, weighted)?,
        sources: table.get_or("source", Vec::new(), |list| read_sources(list, forward))?,
        track: read_track(table, forward, scheduler, sticky.is_some(), hash)?,
        idle_timeout: table.get_or("idle_timeout", DEFAULT_IDLE_TIMEOUT, read_idle_timeout)?,
        drain_timeout: table.get_or("drain_timeout", DEFAULT_DRAIN_TIMEOUT, grace)?,
        down_grace: table.get_or("down_grace", DEFAULT_DOWN_GRACE, grace)?,
        checks: match (table.get("check"), &sentinel) {
            (Some(list), None) => check::read_all(list, targets)?,
            (written, Some(sentinel)) => sentinel.checks(written, targets)?,
            (None, None) => check::defaults(targets)?,
        },
        quic_id_length,
        listens,
        forward,
        backends: backends.iter().filter(|it| it.origin.is_none()).cloned().collect(),
        templates: if backends.iter().any(|it| it.origin.is_some()) {
            backends
        } else {
            Vec::new()
        },
    })
}

/// TOML reads `[service.example.com]` as a table `com` in the service `example`.
fn refuse_dotted_name(name: &str, table: Table) -> Result<()> {
    match table.named_entries("service").as_slice() {
        [(key, value)] if value.as_table().is_some() && !vocabulary::SERVICE.has(key) => Err(value
            .error(format!(
                "has a dot in its name; quote the name, like [service.\"{name}.{key}\"]"
            ))),
        _ => Ok(()),
    }
}

fn read_forward(value: Value) -> Result<Forward> {
    if value.is_keyword("nat") {
        return Err(value.error(
            "could mean \"full-nat\" (backends need nothing, and see the balancer's address) or \
             \"dnat\" (they see the client's, and route back through the balancer); write one of them"
        ));
    }
    use Forward::{Dnat, FullNat, Gre, Gue, Ipip, L2};
    value.keyword(&[FullNat, Dnat, L2, Ipip, Gue, Gre].map(|mode| (mode.name(), mode)))
}

fn read_track(
    table: Table,
    forward: Forward,
    scheduler: Scheduler,
    is_sticky: bool,
    hash: Hash,
) -> Result<Track> {
    let recorder = match () {
        () if forward.is_nat() => Some("NAT"),
        () if is_sticky => Some("`sticky`"),
        // So that it knows whom to reset.
        () if scheduler == Scheduler::Failover => Some("failover"),
        () => (!scheduler.hashes()).then_some(scheduler.name()),
    };
    let default = if recorder.is_some() { Track::Always } else { Track::OnChange };
    table.get_or("track", default, |value| {
        let track = value.keyword(&[("on-change", Track::OnChange), ("always", Track::Always)])?;
        match (track, recorder, hash) {
            (Track::OnChange, Some(recorder), _) => Err(value.error(format!(
                "does not apply to {recorder}, which records every flow; remove it"
            ))),
            (Track::Always, None, Hash::Key { .. }) => Err(value.error(
                "has no flows to record, since `hash` sends each datagram by its key; remove it",
            )),
            _ => Ok(track),
        }
    })
}

fn read_sources(list: Value, forward: Forward) -> Result<Vec<IpNet>> {
    if forward == Forward::Dnat {
        return Err(list.error(
            "does not apply to dnat, which keeps the client's address; remove it, or write \
             forward = \"full-nat\"",
        ));
    }
    let mut seen = FxHashSet::default();
    let read = |item| match address::source(item)? {
        source if seen.insert(source) => Ok(source),
        _ => Err(item.error("is listed twice; remove one")),
    };
    list.items().map(read).collect()
}

fn read_idle_timeout(value: Value) -> Result<IdleTimeout> {
    let udp = |value: Value| value.duration(Duration::ZERO..=limits::IDLE_TIMEOUT);
    let tcp = |value: Value| match udp(value)? {
        Duration::ZERO => Err(value.error(
            "would forget TCP connections at once; write a longer time, or \
             idle_timeout = { udp = \"0s\" } for UDP alone",
        )),
        timeout => Ok(timeout),
    };
    let Some(table) = value.as_table() else {
        return tcp(value).map(|both| IdleTimeout { tcp: both, udp: both });
    };
    table.allow_only(&vocabulary::IDLE_TIMEOUT)?;
    Ok(IdleTimeout {
        tcp: table.get_or("tcp", DEFAULT_IDLE_TIMEOUT.tcp, tcp)?,
        udp: table.get_or("udp", DEFAULT_IDLE_TIMEOUT.udp, udp)?,
    })
}

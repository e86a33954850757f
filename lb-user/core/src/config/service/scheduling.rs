//! A service's `scheduler`, `hash`, `sticky`, `min_up`, `when_down` and `slow_start`, and which go
//! together.

use std::time::Duration;

use lb_common::key::{KeyEnd, LONGEST};

use crate::config::{
    At, BackendConfig, Hash, Listen, Protocol, RedisRole, Result, Role, Scheduler, WhenDown,
    limits,
    syntax::{Table, Value, vocabulary},
};

const WITHDRAW: &str = "withdraw";
const KEY_EXAMPLE: &str = "{ offset = 0, length = 8 } or { until = \":\" }";

/// `role` is that of the service's `sentinel`.
pub(crate) fn read_scheduler(table: Table, role: Option<RedisRole>) -> Result<Scheduler> {
    let is_primary = role == Some(RedisRole::Primary);
    let default = if is_primary { Scheduler::Failover } else { Scheduler::Maglev };
    let scheduler = table.get_or("scheduler", default, |value| {
        let all = Scheduler::SPREADING.into_iter().chain([Scheduler::Failover]);
        match value.keyword(&all.map(|it| (it.name(), it)).collect::<Vec<_>>())? {
            scheduler if is_primary && scheduler != default => {
                Err(value.error("does not apply to a primary, which is one server; remove it"))
            }
            Scheduler::Slots if role.is_some() => {
                Err(value.error("needs shards, which replicas are not; remove it"))
            }
            scheduler => Ok(scheduler),
        }
    })?;
    match ["hash", "sticky", "slow_start"].iter().find_map(|key| table.get(key)) {
        Some(value) if scheduler == Scheduler::Failover => {
            Err(value.error("has no effect with failover, which sends to one backend; remove it"))
        }
        _ => Ok(scheduler),
    }
}

/// A server in the wrong role is worse than none, so those services refuse by default.
pub(crate) fn read_when_down(
    table: Table,
    scheduler: Scheduler,
    has_sentinel: bool,
) -> Result<WhenDown> {
    use WhenDown::{Drop, Reject, Spread};
    let is_failover = scheduler == Scheduler::Failover;
    let default = if is_failover || has_sentinel { Reject } else { Spread };
    table.get_or("when_down", default, |value| {
        let choices = [("spread", Spread), ("reject", Reject), ("drop", Drop), (WITHDRAW, default)];
        match value.keyword(&choices)? {
            Spread if is_failover => Err(value.error(
                "would send to several backends, which failover never does; write \"reject\" or \
                 \"drop\"",
            )),
            when_down => Ok(when_down),
        }
    })
}

pub(crate) fn read_withdraws(table: Table) -> Option<At<()>> {
    table.get("when_down").filter(|value| value.is_keyword(WITHDRAW)).map(|value| value.locate(()))
}

pub(crate) fn read_hash(
    value: Value,
    scheduler: Scheduler,
    listens: &[At<Listen>],
) -> Result<Hash> {
    if !scheduler.hashes() {
        return Err(value.error(format!(
            "has no effect, since {} does not hash; remove it, and use `sticky` to keep a client \
             on one backend",
            scheduler.name()
        )));
    }
    let Some(table) = value.as_table() else {
        return value.keyword(&[("flow", Hash::Flow), ("client", Hash::Client)]);
    };
    table.allow_only(&vocabulary::KEY)?;
    if let Some(listen) = listens.iter().find(|listen| listen.protocol == Protocol::Tcp) {
        return Err(value.error(format!(
            "needs UDP, but \"{}\" is TCP, whose backend is chosen before any payload is sent; \
             end each listen in /udp, or hash by \"flow\" or \"client\"",
            listen.value
        )));
    }
    let end = match (table.get("length"), table.get("until")) {
        (Some(length), None) => KeyEnd::Length(length.integer(1..=LONGEST as u16)?),
        (None, Some(until)) => KeyEnd::Until(read_delimiter(until)?),
        _ => return Err(value.error(format!("needs one of length and until; write {KEY_EXAMPLE}"))),
    };
    Ok(Hash::Key {
        offset: table.get_or("offset", 0, |it| it.integer(0..=limits::KEY_OFFSET))?,
        end,
    })
}

fn read_delimiter(value: Value) -> Result<u8> {
    match value.as_str().map(str::as_bytes) {
        Some(&[byte]) => Ok(byte),
        Some(_) => Err(value.error(
            "is not one byte; write one ASCII character, such as \":\" or \"\\n\" in double \
             quotes, or the byte's number",
        )),
        None => value.integer(0..=u8::MAX),
    }
}

pub(crate) fn read_sticky(table: Table, hash: Hash) -> Result<Option<Duration>> {
    table.get_or("sticky", None, |value| match read_optional(value)? {
        Some(_) if matches!(hash, Hash::Key { .. }) => Err(value.error(
            "would keep a client on one backend, while `hash` sends each of its datagrams by its \
             key; remove one of them",
        )),
        sticky => Ok(sticky),
    })
}

/// A duration, or off.
pub(crate) fn read_optional(value: Value) -> Result<Option<Duration>> {
    if value.is_keyword("off") || value.boolean().is_ok_and(|is_on| !is_on) {
        return Ok(None);
    }
    Ok(Some(value.duration(Duration::ZERO..=limits::IDLE_TIMEOUT)?).filter(|time| !time.is_zero()))
}

pub(crate) fn read_min_up(value: Value, backends: &[At<BackendConfig>]) -> Result<u16> {
    let min_up = value.integer(1..=limits::BACKENDS_PER_SERVICE as u16)?;
    // A shard and its own backup count as one.
    let most = backends.iter().filter(|backend| backend.role() != Role::StandIn).count();
    if usize::from(min_up) > most && backends.iter().all(|backend| backend.origin.is_none()) {
        return Err(value.error(format!(
            "is more than the service has backends, so it would always be down; write at most {most}"
        )));
    }
    Ok(min_up)
}

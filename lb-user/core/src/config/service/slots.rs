//! Redis Cluster's slots: each backend's `slots`, and the rule that they cover each slot once.

use lb_common::key::REDIS_SLOTS;

use crate::config::{
    At, BackendConfig, ConfigError, Result, Role, Scheduler, ServiceConfig, Slots, error::excerpt,
    syntax::Value,
};

const LAST: u16 = REDIS_SLOTS as u16 - 1;
const EXAMPLE: &str = "ranges from 0 to 16383, such as \"0-5460, 9000\"";

pub(crate) fn read(list: Value) -> Result<Slots> {
    let mut ranges = Vec::new();
    for item in list.items() {
        let Some(text) = item.as_str() else {
            ranges.push(item.integer(0..=LAST).map(|slot| slot..=slot)?);
            continue;
        };
        // `redis-cli --cluster check` prints each range in brackets.
        for part in text.split(',').map(|part| part.trim_matches([' ', '[', ']'])) {
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            match (first.trim().parse(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last && last <= LAST => ranges.push(first..=last),
                _ if part.is_empty() => {}
                _ => return Err(item.error(format!("is not valid; write {EXAMPLE}"))),
            }
        }
    }
    Ok(Slots::of_ranges(ranges))
}

/// If no backend but backups has `slots`, splits them as `redis-cli --cluster create` does.
pub(crate) fn split_unless_given(backends: &mut [At<BackendConfig>]) {
    let mut primaries: Vec<_> = backends.iter_mut().filter(|it| !it.is_backup).collect();
    if primaries.iter().all(|primary| primary.slots.is_empty()) {
        let count = primaries.len() as u32;
        let start = |nth: u32| ((2 * nth * REDIS_SLOTS + count) / (2 * count)) as u16;
        for (primary, nth) in primaries.iter_mut().zip(0..) {
            primary.value.slots = Slots::of_ranges(vec![start(nth)..=start(nth + 1) - 1]);
        }
    }
}

/// Refuses a slot with two owners, and a backup that stands in for none.
pub(crate) fn refuse_overlaps(backends: &[At<BackendConfig>]) -> Result<()> {
    let mut owners: Vec<Option<&At<BackendConfig>>> = vec![None; REDIS_SLOTS as usize];
    for backend in backends.iter().filter(|it| it.role() == Role::Primary) {
        for slot in backend.slots.iter() {
            if let Some(first) = owners[usize::from(slot)].replace(backend) {
                let message = format!(
                    "backend {} has slot {slot}, and so has {} at {}; give each slot to one, or \
                     make one of them a backup",
                    backend.name, first.name, first.location
                );
                return Err(ConfigError::at(&backend.location, message));
            }
        }
    }
    for backup in backends.iter().filter(|it| it.role() == Role::StandIn) {
        let owner = backup.slots.first().and_then(|slot| owners[usize::from(slot)].take());
        if owner.is_none_or(|owner| owner.slots != backup.slots) {
            let message = format!(
                "backup {} has slots \"{}\", which are not those of a backend that lacks a backup; \
                 give it all the slots of one, or none to back up the whole service",
                backup.name, backup.slots
            );
            return Err(ConfigError::at(&backup.location, message));
        }
    }
    Ok(())
}

/// The slots that no backend has.
pub(crate) fn gaps(service: &ServiceConfig) -> Slots {
    if service.scheduler != Scheduler::Slots {
        return Slots::default();
    }
    let mut is_free = vec![true; REDIS_SLOTS as usize];
    let primaries = service.backends.iter().filter(|it| it.role() == Role::Primary);
    primaries.flat_map(|it| it.slots.iter()).for_each(|slot| is_free[usize::from(slot)] = false);
    (0..=LAST).filter(|slot| is_free[usize::from(*slot)]).collect()
}

pub(crate) fn refuse_gaps(service: &ServiceConfig) -> Result<()> {
    let gaps = gaps(service);
    if gaps.is_empty() {
        return Ok(());
    }
    let message = format!(
        "service {:?} has no backend for slots {}; add them to a backend's `slots`, or run \
         `turnout plan` for the ranges that move the fewest",
        service.name,
        excerpt(&gaps.to_string())
    );
    Err(ConfigError::at(&service.backends[0].location, message))
}

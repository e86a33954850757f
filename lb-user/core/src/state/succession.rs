//! What one set of services makes of another, judged from the files alone.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    ReloadError,
    member::Setup,
    reload::{broken_by, predecessors_among},
};
use crate::config::{Drains, Listen, ServiceConfig};

/// Refuses a change that would break live connections, unless `force`. Otherwise returns the
/// `drains` that still apply, as a reload would leave them.
pub fn succeed(
    old: &[Arc<ServiceConfig>],
    new: &[Arc<ServiceConfig>],
    drains: &Drains,
    force: bool,
) -> Result<Drains, ReloadError> {
    let listens = |it: &Arc<ServiceConfig>| it.listens.iter().map(|listen| listen.value).collect();
    let listens: Vec<Vec<Listen>> = old.iter().map(listens).collect();
    let known: Vec<_> = old.iter().zip(&listens).map(|(it, all)| (&*it.name, &all[..])).collect();
    let mut kept = Drains::new();
    for (new, index) in new.iter().zip(predecessors_among(new, &known)) {
        let Some(old) = index.map(|index| &old[index]) else { continue };
        if let Some(key) =
            broken_by(&Setup::of(old), old.table_size as usize, new).filter(|_| !force)
        {
            return Err(ReloadError::Breaks { service: new.name.clone(), key });
        }
        let mut names = drains.get(&old.name).cloned().unwrap_or_default();
        let listed = |it: &ServiceConfig| it.backends.iter().map(|it| it.name.clone()).collect();
        let (before, after): (BTreeSet<_>, BTreeSet<_>) = (listed(old), listed(new));
        // Only a member knows which backends have been found.
        names.retain(|it| after.contains(it) || !before.contains(it) && !new.templates.is_empty());
        if !names.is_empty() {
            // A renamed service has its old name until each member has reloaded.
            kept.extend([&old.name, &new.name].map(|name| (name.clone(), names.clone())));
        }
    }
    Ok(kept)
}

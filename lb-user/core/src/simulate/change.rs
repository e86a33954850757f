//! The one thing that happens to a service's backends.

use serde::Serialize;

use super::{
    Result, SimulateError,
    pool::{Entry, Pool},
};
use crate::{
    config::{Endpoint, limits},
    text::list,
};

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Change {
    Add { backend: String, weight: u16 },
    Remove { backend: String },
    Fail { backend: String },
    Weight { backend: String, weight: u16 },
}

impl Change {
    /// One more backend like the heaviest, or one fewer if there is no room.
    pub(super) fn default_for(pool: &Pool) -> Self {
        if let Some(last) = pool.backends.get(limits::BACKENDS_PER_SERVICE - 1) {
            return Self::Remove { backend: last.name.clone() };
        }
        let mut backend = "new".to_owned();
        while find(pool, &backend).is_some() {
            backend.push('+');
        }
        let weight = pool.backends.iter().map(|it| it.weight).fold(1, u16::max);
        Self::Add { backend, weight }
    }

    /// Returns the pool after it, and takes the backend's own name for whatever it was called.
    pub(super) fn apply<'a>(&mut self, before: &Pool<'a>) -> Result<Pool<'a>> {
        let mut after = before.clone();
        let backends = &mut after.backends;
        match self {
            Self::Add { backend, .. } if find(before, backend).is_some() => {
                return Err(SimulateError::KnownBackend(backend.clone()));
            }
            Self::Add { backend, weight } => {
                backends.push(Entry::new(backends.len() as u16, backend.clone(), *weight));
            }
            Self::Remove { backend } => {
                let gone = backends.remove(resolve(before, backend)?);
                // Its own backup has nothing left to stand in for.
                backends
                    .retain(|it| gone.is_backup || it.slots.is_empty() || it.slots != gone.slots);
            }
            Self::Fail { backend } => backends[resolve(before, backend)?].is_down = true,
            Self::Weight { backend, weight } => {
                backends[resolve(before, backend)?].weight = *weight
            }
        }
        Ok(after)
    }
}

fn resolve(pool: &Pool, name: &mut String) -> Result<usize> {
    let index = find(pool, name).ok_or_else(|| SimulateError::UnknownBackend {
        name: name.clone(),
        known: list(pool.backends.iter().map(|it| &*it.name)),
    })?;
    name.clone_from(&pool.backends[index].name);
    Ok(index)
}

/// By name, or else by address and port, or by a number without its zeros in front.
fn find(pool: &Pool, name: &str) -> Option<usize> {
    let backends = || pool.service.backends.iter();
    let number = name.parse::<u64>().ok();
    let endpoint = Endpoint::parse(name);
    (backends().position(|it| it.name == name))
        .or_else(|| backends().position(|it| Some(it.endpoint()) == endpoint))
        .or_else(|| backends().position(|it| number.is_some() && it.name.parse().ok() == number))
}

//! The slow part of a reload, which depends on the file alone and so can be done aside.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    config::Config,
    directory::listens::ListenIndex,
    parallel,
    table::{Fills, Recipe},
};

pub struct Blueprint {
    pub config: Config,
    pub(crate) fills: Vec<Arc<Fills>>,
    pub(crate) index: ListenIndex,
}

impl Blueprint {
    /// Fills only the tables that `running` does not have already, and equal ones only once.
    pub fn new(config: Config, running: Option<&super::Balancer>) -> Self {
        let old = running.map(|balancer| &*balancer.blueprint);
        let old = old.filter(|old| old.config.seed == config.seed);
        let mut known: FxHashMap<_, _> = (old.into_iter())
            .flat_map(|old| recipes(&old.config).zip(old.fills.iter().cloned()))
            .collect();
        let missing = recipes(&config).filter(|recipe| !known.contains_key(recipe));
        let missing = Vec::from_iter(missing.collect::<FxHashSet<_>>());
        let filled = parallel::map(&missing, |recipe| Arc::new(Fills::of(recipe.0, config.seed)));
        known.extend(missing.into_iter().zip(filled));
        let fills = recipes(&config).map(|recipe| known[&recipe].clone()).collect();
        Self { index: ListenIndex::new(&config.services), fills, config }
    }
}

fn recipes(config: &Config) -> impl Iterator<Item = Recipe<'_>> {
    config.services.iter().map(|service| Recipe(service))
}

//! The slow part of a reload, which depends on the file alone and so can be done aside.

use std::sync::Arc;

use crate::{
    config::{Config, ServiceConfig},
    image::ListenIndex,
    table::Fills,
};

pub struct Blueprint {
    pub config: Config,
    pub(crate) fills: Vec<Arc<Fills>>,
    pub(crate) index: ListenIndex,
}

impl Blueprint {
    /// Fills only the tables that `running` does not have already.
    pub fn new(config: Config, running: Option<&super::Balancer>) -> Self {
        let old = running.map(|balancer| &*balancer.blueprint);
        let old = old.filter(|old| old.config.seed == config.seed);
        let fills = (config.services.iter())
            .map(|service| {
                old.and_then(|old| old.fill_for(service))
                    .unwrap_or_else(|| Arc::new(Fills::of(service, config.seed)))
            })
            .collect();
        Self { index: ListenIndex::new(&config.services), fills, config }
    }

    fn fill_for(&self, wanted: &ServiceConfig) -> Option<Arc<Fills>> {
        let services = &self.config.services;
        let index = services.binary_search_by(|service| service.name.cmp(&wanted.name)).ok()?;
        Fills::suit(&services[index], wanted).then(|| self.fills[index].clone())
    }
}

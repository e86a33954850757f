//! The slow part of a reload, which depends on the file alone and so can be done aside.

use std::sync::Arc;

use lb_common::image::Number;

use crate::{
    config::{Config, ServiceConfig},
    image::ListenIndex,
    table::{Share, fill},
};

pub struct Blueprint {
    pub config: Config,
    /// For each service, its backends' positions in the file, from 1.
    pub(crate) fills: Vec<Arc<[Number]>>,
    pub(crate) index: ListenIndex,
}

impl Blueprint {
    /// Fills only the tables that `running` does not have already.
    pub fn new(config: Config, running: Option<&super::Balancer>) -> Self {
        let old = running.map(|balancer| &*balancer.blueprint);
        let old = old.filter(|old| old.config.seed == config.seed);
        let fills = (config.services.iter())
            .map(|service| {
                old.and_then(|old| old.fill_for(service)).unwrap_or_else(|| {
                    let shares: Vec<Share> = (service.backends.iter())
                        .map(|backend| Share { identity: &backend.name, weight: backend.weight })
                        .collect();
                    fill(&shares, service.table_size, config.seed).into()
                })
            })
            .collect();
        Self { index: ListenIndex::new(&config.services), fills, config }
    }

    fn fill_for(&self, wanted: &ServiceConfig) -> Option<Arc<[Number]>> {
        let services = &self.config.services;
        let index = services.binary_search_by(|service| service.name.cmp(&wanted.name)).ok()?;
        let same = services[index].backends == wanted.backends
            && services[index].table_size == wanted.table_size;
        same.then(|| self.fills[index].clone())
    }
}
